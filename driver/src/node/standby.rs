//! Proves that this driver could serve the node, while another still does.

use super::config::Config;
use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::kube::{Endpoint, NodeIdentity};
use crate::metrics::Metrics;
use crate::store::{self, Store};

/// It holds a watch on the node's pods until it is dropped, and touches no volume.
pub struct Standby(Cluster);

impl Standby {
    /// Fails if the driver could not mount a volume. This blocks for a moment.
    pub fn start(config: &Config, endpoint: Endpoint, identity: NodeIdentity) -> Result<Self, store::Error> {
        let budget = Budget::new(config.policy.limits);
        Store::check_prerequisites(&config.store, budget.clone())?;
        Ok(Self(Cluster::start(endpoint, &config.node_name, identity, &config.policy, budget, &Metrics::default())))
    }

    /// Why the running driver must not give way yet, if so.
    pub fn unreadiness(&self) -> Option<&'static str> {
        self.0.pods.unreadiness()
    }
}
