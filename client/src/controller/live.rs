//! The controller's requests to a real API server.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use downward_csi_model::pod::{Metadata, Pod};
use downward_csi_model::syntax::is_subdomain;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, Preconditions};
use kube::core::{Request, Selector};
use kube::runtime::events::{Event, EventType, Recorder};
use serde::de::IgnoredAny;
use serde_json::json;

use super::cluster::{Behind, Cluster, Look, Member, ROLLED_FOR};
use super::record::{FORMAT, Record, Subject};
use super::watches::Laggard;
use crate::api::Permission;
use crate::api::requests::{Api, Partial, collection};
use crate::rollout::health::Controller;

/// As the manager of fields, and as the source of Events.
const NAME: &str = "downward-csi-controller";
/// The annotation of a Lease that has a record.
const RECORD: &str = "downward.csi/rollout";
const MAX_MESSAGE: usize = 1024;
const EVENT_DEADLINE: Duration = Duration::from_secs(5);

pub struct Live {
    api: Api,
    /// Where the records are.
    namespace: String,
    /// By the UID of each ReplicaSet that has a pod behind, the workload above it.
    above: HashMap<String, Subject>,
}

impl Live {
    pub fn new(api: Api, namespace: String) -> Self {
        Self { api, namespace, above: HashMap::new() }
    }

    pub async fn by_workload(&mut self, pods: Vec<Arc<Laggard>>) -> Result<Vec<Behind>> {
        let mut workloads = BTreeMap::new();
        for pod in &pods {
            let workload = self.workload_of(&pod.owner).await?;
            let behind = workloads.entry(workload.owner.uid.clone()).or_insert(Behind { workload, pods: Vec::new() });
            behind.pods.push(pod.member.clone());
        }
        let in_use: HashSet<_> = pods.iter().map(|pod| &pod.owner.owner.uid).collect();
        self.above.retain(|uid, _| in_use.contains(uid));
        Ok(workloads.into_values().collect())
    }

    async fn workload_of(&mut self, subject @ Subject { namespace, owner }: &Subject) -> Result<Subject> {
        if (&*owner.api_version, &*owner.kind) != ("apps/v1", "ReplicaSet") || !is_subdomain(&owner.name) {
            return Ok(subject.clone());
        }
        if !self.above.contains_key(&owner.uid) {
            let request = collection("apis/apps/v1", &**namespace, "replicasets")
                .get_metadata(&owner.name, &GetParams::default());
            let found: Option<Partial<Metadata>> = self.api.send(request, &needs("get", "replicasets.apps")).await?;
            let above =
                found.filter(|it| it.metadata.uid == owner.uid).and_then(|it| it.metadata.controller().cloned());
            let above = Subject { namespace: namespace.clone(), owner: above.unwrap_or_else(|| owner.clone()) };
            self.above.insert(owner.uid.clone(), above);
        }
        Ok(self.above[&owner.uid].clone())
    }

    fn leases(&self) -> (Request, Permission) {
        let needs = Permission::new("create,delete,list,patch", "leases.coordination.k8s.io", &*self.namespace);
        (collection("apis/coordination.k8s.io/v1", &*self.namespace, "leases"), needs)
    }
}

impl Cluster for Live {
    async fn records(&self) -> Result<Vec<Record>> {
        let (leases, needs) = self.leases();
        let all = self.api.list_metadata(&leases, &needs).await?;
        let records = all.iter().filter_map(|lease| serde_json::from_str::<Record>(lease.annotation(RECORD)?).ok());
        Ok(records.filter(|record| record.format == FORMAT).collect())
    }

    async fn save(&self, record: &Record) -> Result<()> {
        let ((leases, needs), name) = (self.leases(), lease_of(&record.workload));
        let metadata = json!({"name": name, "annotations": {RECORD: serde_json::to_string(record)?}});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        let request = leases.patch(&name, &PatchParams::apply(NAME).force(), &Patch::Apply(lease));
        self.api.send::<IgnoredAny>(request, &needs).await?.map(drop).context("the controller's namespace is gone")
    }

    async fn forget(&self, workload: &Subject) -> Result<()> {
        let (leases, needs) = self.leases();
        self.api
            .send::<IgnoredAny>(leases.delete(&lease_of(workload), &DeleteParams::default()), &needs)
            .await
            .map(drop)
    }

    async fn look(&self, workload: &Subject) -> Result<Option<Look>> {
        let (collection_of_its_kind, may_read) = workloads_like(workload)?;
        let request = collection_of_its_kind.get(&workload.owner.name, &GetParams::default());
        let found: Option<Controller> = self.api.send(request, &may_read).await?;
        let Some(controller) = found.filter(|it| it.uid() == workload.owner.uid) else { return Ok(None) };
        let params = ListParams::default().labels_from(&Selector::try_from(controller.selector().clone())?);
        let pods = collection("api/v1", &*workload.namespace, "pods");
        let mut pods = self.api.list::<Pod>(&pods, params, &needs("list", "pods")).await?.items;
        pods.retain(|pod| !pod.is_finished() && belongs_to(pod, workload));
        let (terminating, staying): (Vec<_>, _) =
            pods.iter().partition(|pod| pod.metadata.deletion_timestamp.is_some());
        Ok(Some(Look {
            stamp: controller.annotation(ROLLED_FOR).map(str::to_owned),
            obstacle: controller.obstacle(),
            is_updating: controller.is_updating(),
            is_rolled_out: controller.is_rolled_out(),
            pods: staying.into_iter().map(Member::of).collect(),
            has_terminating_pod: !terminating.is_empty(),
        }))
    }

    async fn stamp(&self, workload: &Subject, stamp: Option<&str>, dry_run: bool) -> Result<()> {
        let template = json!({"metadata": {"annotations": {ROLLED_FOR: stamp}}});
        // The UID keeps this off a later workload of the same name.
        let patch = Patch::Merge(json!({"metadata": {"uid": workload.owner.uid}, "spec": {"template": template}}));
        let params = PatchParams { dry_run, field_manager: Some(NAME.to_owned()), ..PatchParams::default() };
        let (workloads, needs) = workloads_like(workload)?;
        self.api
            .send::<IgnoredAny>(workloads.patch_metadata(&workload.owner.name, &params, &patch), &needs)
            .await
            .map(drop)
    }

    async fn delete(&self, workload: &Subject, pod: &Member) -> Result<()> {
        let preconditions = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
        let params = DeleteParams::default().preconditions(preconditions);
        let request = collection("api/v1", &*workload.namespace, "pods").delete(&pod.name, &params);
        self.api.send::<IgnoredAny>(request, &needs("delete", "pods")).await.map(drop)
    }

    async fn tell(&self, workload: &Subject, is_warning: bool, reason: &'static str, mut message: String) {
        let Subject { namespace, owner } = workload.clone();
        tracing::info!(namespace, %workload, reason, "{message}");
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        let type_ = if is_warning { EventType::Warning } else { EventType::Normal };
        let event =
            Event { type_, reason: reason.to_owned(), note: Some(message), action: "Roll".into(), secondary: None };
        // A recorder that had seen this reason before would only count the Event, and drop its message.
        let recorder = Recorder::new(self.api.client.clone(), NAME.into());
        let [namespace, api_version, kind, name, uid] =
            [namespace, owner.api_version, owner.kind, owner.name, owner.uid].map(Some);
        let regarding = ObjectReference { namespace, api_version, kind, name, uid, ..ObjectReference::default() };
        if !matches!(tokio::time::timeout(EVENT_DEADLINE, recorder.publish(&event, &regarding)).await, Ok(Ok(()))) {
            tracing::warn!(%workload, reason, "cannot post an Event");
        }
    }
}

fn needs(verbs: &'static str, resource: &str) -> Permission {
    Permission::new(verbs, resource, None)
}

fn workloads_like(workload: &Subject) -> Result<(Request, Permission)> {
    // A pod's author can write anything in an owner reference.
    let resource = workload.resource().filter(|_| is_subdomain(&workload.owner.name)).context("it is no workload")?;
    Ok((collection("apis/apps/v1", &*workload.namespace, resource), needs("get,patch", &format!("{resource}.apps"))))
}

fn lease_of(workload: &Subject) -> String {
    format!("rollout-{}", workload.owner.uid)
}

/// Selectors can overlap, as those of a service and of its migration's Job often do.
fn belongs_to(pod: &Pod, workload: &Subject) -> bool {
    pod.metadata.controller().is_some_and(|owner| {
        let of_deployment = owner.name.rsplit_once('-').is_some_and(|(name, _)| workload.owner.name.starts_with(name));
        owner.uid == workload.owner.uid
            || (owner.kind == "ReplicaSet" && workload.owner.kind == "Deployment" && of_deployment)
    })
}
