//! Reads the UIDs of namespaces. A UID cannot change while a pod lives, so this needs no watch.

use std::sync::Arc;

use downward_csi_model::source::Version;
use tokio::sync::OnceCell;

use crate::kube::api::{escape, parse};
use crate::kube::{Api, Failure, Partial, Query, Verb};

/// The namespace whose UID is used as the cluster's UID.
pub const CLUSTER_NAMESPACE: &str = "kube-system";

pub struct NamespaceUids {
    api: Arc<Api>,
    cluster: OnceCell<Version>,
}

impl NamespaceUids {
    pub fn new(api: Arc<Api>) -> Self {
        Self { api, cluster: OnceCell::new() }
    }

    /// Returns the UID and version of `kube-system`. It is read only once, because that namespace cannot be deleted.
    pub async fn of_cluster(&self) -> Result<Version, Failure> {
        self.cluster.get_or_try_init(|| self.of(CLUSTER_NAMESPACE)).await.cloned()
    }

    /// Reads the UID and version of a namespace. The result is not cached, because a namespace can be deleted and
    /// created again.
    pub async fn of(&self, namespace: &str) -> Result<Version, Failure> {
        let _turn = self.api.turn_to_read(namespace).await;
        let query = Query::new(Verb::Get, "namespaces", format!("/api/v1/namespaces/{}", escape(namespace)));
        let Partial { metadata } = parse(&self.api.fetch_own(&query.metadata_only()).await?)?;
        Ok(metadata.version())
    }
}
