//! The library behind `downward-csi`. It knows nothing of CSI's calls.
//!
//! Elsewhere than on Linux it has only the modules that do no I/O, which are all that a user's commands need.
#![warn(missing_docs)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

// The API server in memory is written against the public names, since the model test uses it too.
#[cfg(test)]
extern crate self as downward_csi_driver;

#[cfg(target_os = "linux")]
mod backoff;
#[cfg(target_os = "linux")]
pub mod budget;
#[cfg(target_os = "linux")]
pub mod cluster;
#[cfg(target_os = "linux")]
mod containers;
#[cfg(test)]
#[path = "../tests/support/api.rs"]
#[expect(dead_code, reason = "the model test uses the rest")]
mod fake_api;
pub mod limits;
#[cfg(target_os = "linux")]
pub mod metrics;
#[cfg(target_os = "linux")]
mod mountinfo;
pub mod protocol;
pub mod request;
pub mod snapshot;
pub mod source;
#[cfg(target_os = "linux")]
pub mod store;
#[cfg(target_os = "linux")]
mod turns;
pub mod uses;
#[cfg(target_os = "linux")]
pub mod volumes;

/// The name under which pods and kubelet know the driver.
pub const DRIVER_NAME: &str = "downward.csi";
/// Its second name. Under this one kubelet sends no token of the pod, and publishes each volume only once.
pub const NODE_DRIVER_NAME: &str = "node.downward.csi";
/// Both names.
pub const DRIVER_NAMES: [&str; 2] = [DRIVER_NAME, NODE_DRIVER_NAME];
