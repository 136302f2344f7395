//! The library behind `downward-csi`. It knows nothing of gRPC.

mod backoff;
pub mod budget;
pub mod cluster;
pub mod limits;
pub mod metrics;
pub mod request;
pub mod snapshot;
pub mod source;
pub mod store;
pub mod volumes;

/// The name under which pods and kubelet know the driver.
pub const DRIVER_NAME: &str = "downward.csi";
