//! Writes snapshots to the node's filesystem and mounts them. Nearly every call in this module blocks.
//!
//! `storage.rs` defines the interface that the rest of the driver uses, and `volume.rs` has the steps of a write.

mod config;
mod error;
mod live;
pub(crate) mod memory;
mod operations;
mod placement;
mod pooled;
mod records;
mod replaced;
mod shared;
mod storage;
mod system;
mod volume;

pub use self::config::{Config, SwapMethod};
pub use self::error::Error;
pub use self::placement::Placement;
pub(crate) use self::records::history::{FileChanges, Histories, History, RouteDigests, Run, UsedData};
pub(crate) use self::records::key_digests::{Place, Records};
pub(crate) use self::records::variables::{VARIABLES_COST, Variables, VariablesVersion};
pub(crate) use self::shared::Inherited;
pub use self::shared::Store;
pub(crate) use self::storage::Generations;
pub use self::storage::{Files, Outcome, Storage};
pub(crate) use self::system::built_in::{BuiltInFiles, PodDirectories};
pub(crate) use self::system::files::Usage;
