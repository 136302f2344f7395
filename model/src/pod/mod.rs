//! The model of a pod, and of the Secrets and ConfigMaps that its containers use.
//!
//! The commands and the driver both use this module, so they always agree on which uses a pod has. `parser.rs` reads
//! the API's JSON, and `listing.rs` lists every use. `kubelet_sources.rs` describes where variables and built-in
//! volumes come from, `expected.rs` implements kubelet's rules for building them, and `environment.rs` compares a
//! container's variables with the result.

mod environment;
mod expected;
mod kubelet_sources;
mod listing;
pub mod parser;
pub mod reload;
mod route;
mod service_links;
#[cfg(test)]
mod tests;
mod uses;
mod variables;

pub use self::environment::{Comparison, Difference, Environment};
pub use self::expected::{Digests, Expected, Lookup, Origins};
pub use self::kubelet_sources::{KubeletSources, Objects};
pub use self::listing::{Use, all};
pub use self::parser::{ContainerStatus, Metadata, Pod, Stage};
pub use self::route::Route;
pub use self::uses::{BuiltInMount, ContainerUses, Uses};
pub use self::variables::{expand, value_in_env_file};
