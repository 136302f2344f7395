//! The types, parsers and rendering rules that the driver and the commands share. This crate does no I/O, and builds on
//! any system.

pub mod call;
pub mod change;
pub mod limits;
pub mod pod;
pub mod policy;
pub mod protocol;
pub mod reference;
pub mod render;
pub mod source;
pub mod spec;
pub mod syntax;

/// The name under which pods and kubelet know the driver.
pub const DRIVER_NAME: &str = "downward.csi";
/// The driver's second name. For volumes that use this name, kubelet sends no pod token and publishes only once.
pub const NODE_DRIVER_NAME: &str = "node.downward.csi";
/// Both of the driver's names.
pub const DRIVER_NAMES: [&str; 2] = [DRIVER_NAME, NODE_DRIVER_NAME];
