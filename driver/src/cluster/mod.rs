//! The driver's view of the cluster: cached Secrets and ConfigMaps, its own Node, the node's pods, and the owners and
//! namespaces of those pods.

mod cache;
mod events;
pub mod followed;
pub mod namespaces;
mod node;
mod owners;
mod pods;
mod taint;
mod uids;

use std::convert::Infallible;
use std::sync::Arc;

use downward_csi_model::policy::Policy;
use tokio::sync::watch;

use self::cache::Cache;
pub(crate) use self::cache::access::Answer;
pub(crate) use self::cache::bodies::Cached;
pub(crate) use self::cache::identity::Identity;
pub(crate) use self::cache::{Fresh, Subscription};
pub(crate) use self::events::Event;
use self::events::Events;
use self::followed::Followed;
use self::node::NodeMirror;
pub(crate) use self::node::{NodeFacts, NodeState};
pub(crate) use self::owners::{ChainReading, Owners};
use self::pods::Pods;
pub(crate) use self::pods::facts::{Mount, PodFacts};
pub(crate) use self::pods::inline::InlineVolume;
pub(crate) use self::pods::readers::Reader;
pub(crate) use self::pods::{PodProblem, PodWatch, signal_requests};
pub(crate) use self::uids::CLUSTER_NAMESPACE;
use self::uids::NamespaceUids;
use crate::budget::Budget;
use crate::kube::{Api, Endpoint, NodeIdentity};
use crate::metrics::Metrics;

/// The driver's access to the cluster's state. Dropping it closes the watches on the Node and on the node's pods.
pub(crate) struct Cluster {
    pub cache: Arc<Cache>,
    pub node: NodeMirror,
    pub pods: Pods,
    pub owners: Owners,
    pub followed: Followed,
    pub uids: NamespaceUids,
    pub events: Arc<Events>,
    pub node_identity: NodeIdentity,
    pub api: Arc<Api>,
}

impl Cluster {
    /// Starts the watches in the background. Returns immediately, even if the API server is unavailable.
    pub fn start(
        endpoint: Endpoint,
        node: &str,
        identity: NodeIdentity,
        policy: &Policy,
        budget: Arc<Budget>,
        metrics: &Metrics,
    ) -> Self {
        let api = Arc::new(Api::new(endpoint, node, identity, metrics.clone()));
        let events = Arc::new(Events::new(api.clone(), node));
        Self {
            cache: Cache::new(api.clone(), budget.clone(), metrics.clone()),
            node: NodeMirror::start(api.clone(), node, policy.clone()),
            pods: Pods::start(api.clone(), budget, node),
            owners: Owners::new(api.clone()),
            followed: Followed::new(api.clone(), policy.facts.clone()),
            uids: NamespaceUids::new(api.clone()),
            events,
            node_identity: identity,
            api,
        }
    }

    /// Keeps the taint with this key off the driver's Node for as long as `registered` is true.
    pub async fn keep_untainted(&self, key: &str, registered: watch::Receiver<bool>) -> Infallible {
        taint::remove_while_registered(&self.api, self.node.watch(), key, registered).await
    }

    /// Returns the identity for reading objects that only a built-in volume of the pod refers to. `own` is the pod's
    /// own identity. If the result uses the pod's token, it also sees later renewals of that token.
    pub fn identity_for_built_in(&self, own: &Identity) -> Identity {
        match self.node_identity {
            NodeIdentity::Off => own.clone(),
            NodeIdentity::Transition => own.behind_node(),
            NodeIdentity::On => Identity::of_node(),
        }
    }
}
