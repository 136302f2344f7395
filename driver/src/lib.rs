//! The library behind `downward-csi`. It knows nothing of gRPC.

pub mod limits;
pub mod request;
pub mod snapshot;
pub mod source;

/// The name under which pods and kubelet know the driver.
pub const DRIVER_NAME: &str = "downward.csi";
