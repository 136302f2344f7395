//! What an operator does to the driver: other values, upgrades and removal.

mod lifecycle;
mod platforms;
mod probes;
mod proxy;

use sanity_tests::node::{self, Outage};

/// Upgrades the release to these values. Dropping the result restores the usual values.
fn install(values: &[&str]) -> Outage {
    let restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    node::cluster(&["install", "--set", &values.join(",")]);
    restore
}
