//! The one model of a pod, and of the Secrets and ConfigMaps that its containers use.
//!
//! The commands list a pod's uses from this, and the driver judges the same uses, so the two cannot disagree on what a
//! use is. `parser.rs` reads the API's JSON, `supply.rs` has kubelet's rules for variables and built-in volumes, and
//! `listing.rs` lists every use.

mod listing;
pub mod parser;
pub mod reload;
mod route;
mod supply;
#[cfg(test)]
mod tests;
mod uses;
mod variables;

pub use self::listing::{Use, all};
pub use self::parser::{ContainerStatus, Metadata, Pod, Stage};
pub use self::route::Route;
pub use self::supply::{Digests, Expected, Objects, Suppliers, Supply};
pub use self::uses::{BuiltInMount, ContainerUses, Uses};
pub use self::variables::{expand, is_for_a_service};
