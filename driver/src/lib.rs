//! The part of the driver that runs on a node. It is independent of CSI's gRPC interface, and its entry point is
//! `node::Volumes`.

mod backoff;
pub mod budget;
mod cluster;
mod containers;
mod context;
mod holders;
pub mod kube;
pub mod metrics;
mod mountinfo;
pub mod node;
mod notify;
mod pacer;
mod reservations;
pub mod store;
mod turns;
pub mod volumes;

// The fake API server is shared with the model test, so it refers to this crate by its public name.
#[cfg(test)]
extern crate self as downward_csi_driver;

#[cfg(test)]
#[path = "../tests/support/api.rs"]
#[expect(dead_code, reason = "the model test uses the rest")]
mod fake_api;
