//! Checks that this driver could serve the node, while another instance is still serving it.

use super::config::Config;
use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::kube::{Endpoint, NodeIdentity};
use crate::metrics::Metrics;
use crate::store::{self, Store};

/// A driver that is waiting to take over. It watches the node's pods until it is dropped, and touches no volume.
pub struct Standby(Cluster);

impl Standby {
    /// Checks the node's prerequisites, and starts watching its pods. Fails if the driver would be unable to mount a
    /// volume. This blocks briefly.
    pub fn start(config: &Config, endpoint: Endpoint, identity: NodeIdentity) -> Result<Self, store::Error> {
        let budget = Budget::new(config.policy.limits);
        Store::check_prerequisites(&config.store, budget.clone())?;
        Ok(Self(Cluster::start(endpoint, &config.node_name, identity, &config.policy, budget, &Metrics::default())))
    }

    /// Why this driver is not ready to take over from the running one, or `None` if it is ready.
    pub fn unreadiness(&self) -> Option<&'static str> {
        self.0.pods.unreadiness()
    }
}
