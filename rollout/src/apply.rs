//! Sends the engine's requests to the API server.

use downward_csi_api::{Api, Partial, Permission, Refused, collection};
use downward_csi_model::source::Owner;
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kinds::Kind;
use crate::plan::{Action, Actor, Edit, Reply, Request};

/// The key of the toleration that makes kubelet report on a trial pod. The chart's admission policy names it too.
const TOLERATION: &str = "downward.csi/trial";

/// Applies the engine's actions to one workload.
#[derive(Clone, Copy)]
pub struct Applier<'a> {
    pub api: &'a Api,
    pub actor: Actor,
    pub namespace: &'a str,
    pub workload: &'a Owner,
}

#[derive(Deserialize)]
struct Generation {
    #[serde(default)]
    generation: i64,
}

impl Applier<'_> {
    pub async fn apply(self, action: &Action) -> Reply {
        // Check the later patch with a dry run first, so that no pod is removed for a rollout that could not continue.
        if action.needs_patch_later {
            let patch = Request::Patch { annotation: Edit::Set("dry run".to_owned()), min_ready_seconds: Edit::Keep };
            if let Err(error) = self.send(&patch, true).await {
                return Reply::Refused(describe(&patch, &error));
            }
        }
        match self.send(&action.request, false).await {
            Ok(generation) => Reply::Done { generation },
            Err(error) => reply_for(&action.request, &error),
        }
    }

    /// The permission that a request needs.
    pub fn needs(self, request: &Request) -> Permission {
        let resource = Kind::of(self.workload).map_or("", |kind| kind.resource);
        match request {
            Request::Patch { .. } => Permission::new("get,patch", &format!("{resource}.apps"), self.namespace),
            Request::Evict { .. } => Permission::new("create", "pods/eviction", self.namespace),
            Request::Delete { .. } => Permission::new("delete", "pods", self.namespace),
            Request::Confirm { .. } => Permission::new("patch", "pods", self.namespace),
        }
    }

    /// Sends a request, and returns the object's generation if it was a patch. Every request names a UID, so it cannot
    /// affect a newer object with the same name.
    pub async fn send(self, request: &Request, dry_run: bool) -> anyhow::Result<i64> {
        let (needs, pods) = (self.needs(request), collection("api/v1", self.namespace, "pods"));
        let only = |uid: &String| DeleteParams {
            dry_run,
            preconditions: Some(Preconditions { uid: Some(uid.clone()), resource_version: None }),
            ..DeleteParams::default()
        };
        let field_manager = Some(self.actor.field_manager().to_owned());
        let params = PatchParams { dry_run, field_manager, ..PatchParams::default() };
        let generation_after = async |patch| {
            let patched: Option<Partial<Generation>> = self.api.send(patch, &needs).await?;
            Ok(patched.ok_or_else(|| Refused::impossible("it has been deleted"))?.metadata.generation)
        };
        let removal = match request {
            Request::Patch { annotation, min_ready_seconds } => {
                let mut patch = json!({"metadata": {"uid": self.workload.uid}});
                if let Some(value) = value(annotation) {
                    patch["spec"]["template"]["metadata"]["annotations"][self.actor.annotation()] = value;
                }
                if let Some(value) = value(min_ready_seconds) {
                    patch["spec"]["minReadySeconds"] = value;
                }
                let kind = Kind::of(self.workload).ok_or_else(|| Refused::impossible("it is no workload"))?;
                let workloads = collection("apis/apps/v1", self.namespace, kind.resource);
                return generation_after(workloads.patch_metadata(&self.workload.name, &params, &Patch::Merge(patch)))
                    .await;
            }
            Request::Confirm { pod, uid } => {
                // Few fields of a pod's spec can change, and a new toleration is the only one that has no effect.
                let value = Timestamp::now().as_millisecond().to_string();
                let toleration = json!({"key": TOLERATION, "value": value, "effect": "PreferNoSchedule"});
                let patch = serde_json::from_value(json!([
                    {"op": "test", "path": "/metadata/uid", "value": uid},
                    {"op": "add", "path": "/spec/tolerations/-", "value": toleration},
                ]))?;
                return generation_after(pods.patch_metadata(pod, &params, &Patch::<()>::Json(patch))).await;
            }
            Request::Evict { pod, uid } => {
                let eviction = json!({
                    "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}, "deleteOptions": only(uid),
                });
                let params = PostParams { dry_run, ..PostParams::default() };
                pods.create_subresource("eviction", pod, &params, eviction.to_string().into_bytes())
            }
            Request::Delete { pod, uid } => pods.delete(pod, &only(uid)),
        };
        self.api.send::<IgnoredAny>(removal, &needs).await.map(|_| 0)
    }
}

/// Converts a failed request's error into the reply for the engine.
fn reply_for(request: &Request, error: &anyhow::Error) -> Reply {
    // After a few refused confirmations, a trial passes unconfirmed. So for a confirmation, only a denial counts as a
    // refusal.
    let counts = |refused: &Refused| refused.is_denial || !matches!(request, Request::Confirm { .. });
    match error.is::<Permission>() || error.downcast_ref().is_some_and(counts) {
        true => Reply::Refused(describe(request, error)),
        false => Reply::Unknown(describe(request, error)),
    }
}

/// The value for a merge patch, in which `null` removes a field. `None` leaves the field out.
fn value(edit: &Edit<impl Serialize>) -> Option<Value> {
    match edit {
        Edit::Keep => None,
        Edit::Set(value) => Some(json!(value)),
        Edit::Remove => Some(Value::Null),
    }
}

pub fn describe(request: &Request, error: &anyhow::Error) -> String {
    match request {
        Request::Patch { .. } => format!("its template cannot be changed: {error:#}"),
        Request::Evict { pod, .. } => format!("pod {pod} cannot be evicted: {error:#}"),
        Request::Delete { pod, .. } => format!("pod {pod} cannot be deleted: {error:#}"),
        Request::Confirm { pod, .. } => format!("pod {pod} cannot be given the toleration {TOLERATION}: {error:#}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the engine is told of a refusal when the API server answers the request in this way.
    fn is_refusal(request: &Request, code: u16, message: &str) -> bool {
        let api = Api::new(kube::Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let status = serde_json::from_value(json!({"status": "Failure", "code": code, "message": message})).unwrap();
        let error = api.explain(&kube::Error::Api(status), &Permission::new("patch", "pods", "shop"));
        matches!(reply_for(request, &error), Reply::Refused(_))
    }

    #[tokio::test]
    async fn only_a_denial_counts_towards_passing_a_trial_without_its_confirmation() {
        let [pod, uid] = ["web-1", "1234"].map(str::to_owned);
        let (confirm, evict) = (Request::Confirm { pod: pod.clone(), uid: uid.clone() }, Request::Evict { pod, uid });
        for (code, message, is_denial) in [
            (400, "admission webhook \"pods.example.com\" denied the request", true),
            (403, "pods \"web-1\" is forbidden: ValidatingAdmissionPolicy 'fixed' denied request", true),
            (403, "pods \"web-1\" is forbidden: User \"ci\" cannot patch resource \"pods\"", true),
            (422, "pods \"web-1\" is invalid", true),
            (401, "Unauthorized", false),
            (409, "the object has been modified", false),
            (429, "Too many requests, please try again later", false),
            (500, "Internal error occurred: failed calling webhook \"pods.example.com\": deadline exceeded", false),
        ] {
            assert_eq!(is_refusal(&confirm, code, message), is_denial, "{message}");
            assert!(is_refusal(&evict, code, message), "{message}");
        }
    }
}
