//! What runs on a node. It knows nothing of CSI's gRPC, and `node::Volumes` is the way in.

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

// The API server in memory is written against the public names, since the model test uses it too.
#[cfg(test)]
extern crate self as downward_csi_driver;

#[cfg(test)]
#[path = "../tests/support/api.rs"]
#[expect(dead_code, reason = "the model test uses the rest")]
mod fake_api;
