//! The evidence for the driver's own volumes.
//!
//! It joins the kernel's mount tables (`holding.rs`) with the imprints that are written on the snapshots (`volume.rs`),
//! and with the objects themselves if they have changed since (`reading.rs`). No mount shows a container's variables,
//! so those go by times (`variables.rs`).

mod files;
mod holding;
pub(crate) mod reading;
mod scene;
mod variables;
mod verdict;
pub(crate) mod volume;

pub(crate) use self::files::read_by_init_container;
pub(crate) use self::scene::{Scene, Standard};
pub(crate) use self::volume::Volume;
