//! Writes Rotations, and caches each response immediately, so that the next reconcile never sees an older state.

use std::sync::Arc;

use anyhow::Context;
use downward_csi_api::{Api, Permission, collection};
use downward_csi_model::source::ObjectName;
use kube::api::{DeleteParams, PostParams, Preconditions};
use serde::de::IgnoredAny;
use serde_json::json;

use super::cache::Cache;
use crate::rotation::{self, API_VERSION, Rotation, Status};

#[derive(Clone, Copy)]
pub struct Rotations<'a> {
    pub api: &'a Api,
    pub cache: &'a Cache,
    pub namespace: &'a str,
}

impl Rotations<'_> {
    /// Stores the status in the object's Rotation. Fails if the Rotation has changed since `existing` was read, so the
    /// engine never acts on a stale ledger.
    pub async fn store(self, object: &ObjectName, existing: Option<&Rotation>, status: Status) -> anyhow::Result<()> {
        if let Some(existing) =
            existing.filter(|it| it.status.as_ref().is_some_and(|old| rotation::can_wait(old, &status)))
        {
            // Only the cache gets this status. The next write stores it, unless a watch or a restart has dropped it.
            self.remember(Some(Rotation { status: Some(status), ..existing.clone() }));
            return Ok(());
        }
        let (name, params) = (rotation::name_of(object), PostParams::default());
        let mut body = json!({"apiVersion": API_VERSION, "kind": "Rotation", "metadata": {"name": name}});
        let version = match existing {
            Some(existing) => existing.metadata.resource_version.clone(),
            None => {
                body["spec"] = json!({"object": object});
                let request = self.requests().create(&params, body.to_string().into_bytes());
                self.remember(self.api.send(request, &self.needs("create", "")).await?)
                    .context("the namespace is gone")?
            }
        };
        (body["metadata"]["resourceVersion"], body["status"]) = (json!(version), json!(status));
        let request = self.requests().replace_subresource("status", &name, &params, body.to_string().into_bytes());
        let written = self.remember(self.api.send(request, &self.needs("update", "/status")).await?);
        written.map(drop).with_context(|| {
            self.cache.rotations.set(self.namespace, &name, &version, None);
            format!("the Rotation {name} has been deleted")
        })
    }

    pub async fn delete(self, rotation: &Rotation) -> anyhow::Result<()> {
        let rotation::Metadata { name, resource_version, .. } = &rotation.metadata;
        let unchanged = Preconditions { resource_version: Some(resource_version.clone()), uid: None };
        let request = self.requests().delete(name, &DeleteParams::default().preconditions(unchanged));
        self.api.send::<IgnoredAny>(request, &self.needs("delete", "")).await?;
        self.cache.rotations.set(self.namespace, name, resource_version, None);
        Ok(())
    }

    /// Puts a written Rotation into the cache, and returns its version.
    fn remember(self, written: Option<Rotation>) -> Option<String> {
        let rotation = Arc::new(written?);
        let rotation::Metadata { name, resource_version, .. } = &rotation.metadata;
        self.cache.rotations.set(self.namespace, name, resource_version, Some(rotation.clone()));
        Some(resource_version.clone())
    }

    fn requests(self) -> kube::core::Request {
        collection(&format!("apis/{API_VERSION}"), self.namespace, "rotations")
    }

    fn needs(self, verb: &'static str, subresource: &str) -> Permission {
        Permission::new(verb, &format!("rotations.downward.csi{subresource}"), None)
    }
}
