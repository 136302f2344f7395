//! The library behind `downward-csi`. It knows nothing of gRPC.
#![warn(missing_docs)]

// The API server in memory is written against the public names, since the model test uses it too.
#[cfg(test)]
extern crate self as downward_csi_driver;

mod backoff;
pub mod budget;
pub mod cluster;
mod containers;
#[cfg(test)]
#[path = "../tests/support/api.rs"]
#[expect(dead_code, reason = "the model test uses the rest")]
mod fake_api;
pub mod limits;
pub mod metrics;
mod mountinfo;
pub mod request;
pub mod snapshot;
pub mod source;
pub mod store;
mod turns;
pub mod volumes;

/// The name under which pods and kubelet know the driver.
pub const DRIVER_NAME: &str = "downward.csi";
