//! The transport, shared watches, access, owners and node: the only code that uses the network.

mod api;
mod cache;
mod config_error;
mod connect;
mod environment;
mod events;
mod feed;
mod holds;
mod http1;
mod http2;
mod node;
mod owners;
mod pods;
mod proxy;
mod taint;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;

pub use self::api::{Body, Endpoint, Failure, NodeIdentity, OwnToken, Transport};
pub(crate) use self::cache::{Answer, Cached, Identity, Subscription};
pub use self::config_error::ConfigError;
pub(crate) use self::events::Event;
pub(crate) use self::node::{NodeFacts, NodeState};
pub(crate) use self::owners::{Lineage, Owners};
pub(crate) use self::pods::{ContainerStatus, InlineVolume, Mount, PodFacts, PodProblem, PodWatch, Reader};
use self::{api::Api, cache::Cache, events::Events, node::NodeMirror, pods::Pods};
use crate::budget::Budget;
use crate::metrics::Metrics;
use crate::request::LabelPolicy;

/// Dropping this ends the watches of the node and its pods.
pub(crate) struct Cluster {
    pub cache: Arc<Cache>,
    pub node: NodeMirror,
    pub pods: Pods,
    pub owners: Owners,
    pub events: Arc<Events>,
    pub node_identity: NodeIdentity,
    api: Arc<Api>,
}

impl Cluster {
    /// Returns at once, whether or not the API server answers.
    pub fn start(
        endpoint: Endpoint,
        node: &str,
        identity: NodeIdentity,
        labels: LabelPolicy,
        budget: Arc<Budget>,
        metrics: &Metrics,
    ) -> Self {
        let api = Arc::new(Api::new(endpoint, node, identity, metrics.clone()));
        let events = Arc::new(Events::new(api.clone(), node));
        Self {
            cache: Cache::new(api.clone(), budget.clone(), metrics.clone()),
            node: NodeMirror::start(api.clone(), node, labels),
            pods: Pods::start(api.clone(), events.clone(), budget, node),
            owners: Owners::new(api.clone()),
            events,
            node_identity: identity,
            api,
        }
    }

    /// Keeps the taint with this key off the driver's Node for as long as `registered` is true.
    pub async fn keep_untainted(&self, key: &str, registered: watch::Receiver<bool>) -> Infallible {
        taint::keep_off(&self.api, self.node.watch(), key, registered).await
    }

    /// Who reads the objects that only a built-in volume of the pod names. `own` is the pod's own identity, and the
    /// result takes any token that is later given to that.
    pub fn identity_for_built_in(&self, own: &Identity) -> Identity {
        match self.node_identity {
            NodeIdentity::Off => own.clone(),
            NodeIdentity::Transition => own.behind_node(),
            NodeIdentity::On => Identity::of_node(),
        }
    }
}
