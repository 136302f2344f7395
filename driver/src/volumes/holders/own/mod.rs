//! The evidence for the driver's own volumes.
//!
//! It joins the kernel's mount tables (`holding.rs`) with the imprints that are written on the snapshots (`volume.rs`),
//! and with the objects themselves if they have changed since (`reading.rs`). No mount shows a container's variables,
//! so those go by times (`variables.rs`).

mod files;
mod holding;
pub mod reading;
mod scene;
mod variables;
mod volume;

pub use self::files::read_by_init_container;
pub use self::scene::{Scene, Standard};
pub use self::volume::Volume;
