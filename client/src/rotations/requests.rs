//! The API requests that read and update Rotations, made with the user's credentials.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use downward_csi_api::{Api, Permission, Refused, collection};
use downward_csi_model::source::ObjectName;
use downward_csi_rollout::rotation::{self, API_VERSION, Rotation};
use jiff::Timestamp;
use kube::api::{GetParams, ListParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::summary::Summary;

const FIELD_MANAGER: &str = "downward-csi";
const RESOURCE: &str = "rotations.downward.csi";
const NOT_INSTALLED: &str = "this cluster has no Rotation resource, so there are no automatic rollouts: install the \
                             chart with rollouts.enabled=true, or use `downward-csi holders` and `downward-csi restart`";

/// A client for the Rotations of one namespace, or of all namespaces.
#[derive(Clone, Copy)]
pub struct Rotations<'a> {
    pub api: &'a Api,
    /// The namespace, or `None` for all namespaces.
    pub namespace: Option<&'a str>,
}

impl Rotations<'_> {
    /// Fails with advice if the cluster has no Rotation resource. The check needs no permission, so call it before the
    /// requests that do.
    pub async fn require_resource(self) -> anyhow::Result<()> {
        self.api.serves(API_VERSION).await?.then_some(()).ok_or_else(|| anyhow!(NOT_INSTALLED))
    }

    /// Reads the Rotations of these objects, or all Rotations if `objects` is empty.
    pub async fn read(self, objects: &[ObjectName]) -> anyhow::Result<Vec<Summary>> {
        let needs =
            Permission::new("get,list", RESOURCE, self.namespace).in_cluster_role("downward-csi-rotations-view");
        let mut rotations = Vec::<Rotation>::new();
        if self.namespace.is_none() || objects.is_empty() {
            rotations = self.api.list(&self.requests(), ListParams::default(), &needs).await?.items;
        } else {
            for object in objects {
                let request = self.requests().get(&rotation::name_of(object), &GetParams::default());
                rotations.extend(self.api.send(request, &needs).await?);
            }
        }
        let summaries = rotations.into_iter().filter_map(Summary::of);
        Ok(summaries.filter(|summary| objects.is_empty() || objects.contains(&summary.object)).collect())
    }

    /// Like [`Self::read`], but returns `None` if the user may not read Rotations, or the cluster has no such resource.
    pub async fn read_if_possible(self, objects: &[ObjectName]) -> anyhow::Result<Option<Vec<Summary>>> {
        match self.read(objects).await {
            Ok(summaries) => Ok(Some(summaries)),
            Err(error) if error.is::<Permission>() => Ok(None),
            Err(_) if !self.api.serves(API_VERSION).await? => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the objects that have a Rotation, as `KIND/NAME`. The names are used only for suggestions, so an error
    /// gives an empty set.
    pub async fn objects(self) -> BTreeSet<String> {
        self.read(&[]).await.unwrap_or_default().iter().map(|summary| summary.object.short()).collect()
    }

    /// Sets `spec.suspend`. Returns `None` if the object has no Rotation.
    pub async fn suspend(self, object: &ObjectName) -> anyhow::Result<Option<Summary>> {
        self.patch(object, json!({"suspend": true})).await
    }

    /// Creates the object's Rotation with `spec.suspend` set.
    pub async fn create_suspended(self, object: &ObjectName) -> anyhow::Result<Summary> {
        let body = json!({
            "apiVersion": API_VERSION, "kind": "Rotation", "metadata": {"name": rotation::name_of(object)},
            "spec": {"object": object, "suspend": true},
        });
        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        let request = self.requests().create(&params, body.to_string().into_bytes());
        match self.api.send(request, &self.needs_to_write()).await {
            // The controller may have created the Rotation a moment ago.
            Err(error) if error.is::<Refused>() => self.suspend(object).await?.ok_or(error),
            created => created?.and_then(Summary::of).context("the namespace does not exist: check -n"),
        }
    }

    /// Unsets `spec.suspend`, and asks the controller to go on after a halt. Returns `None` if the object has no Rotation.
    pub async fn resume(self, object: &ObjectName, skip: &[String]) -> anyhow::Result<Option<Summary>> {
        // An empty list is sent too, since a merge patch would otherwise keep the list of the last `resume`.
        self.patch(object, json!({"suspend": null, "resume": {"at": Timestamp::now(), "skip": skip}})).await
    }

    async fn patch(self, object: &ObjectName, spec: Value) -> anyhow::Result<Option<Summary>> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let request = self.requests().patch(&rotation::name_of(object), &params, &Patch::Merge(json!({"spec": spec})));
        Ok(self.api.send(request, &self.needs_to_write()).await?.and_then(Summary::of))
    }

    fn needs_to_write(self) -> Permission {
        Permission::new("create,patch", RESOURCE, self.namespace).in_cluster_role("downward-csi-rotations-edit")
    }

    fn requests(self) -> kube::core::Request {
        collection(&format!("apis/{API_VERSION}"), self.namespace, "rotations")
    }
}
