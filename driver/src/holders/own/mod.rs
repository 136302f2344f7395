//! The evidence for the driver's own volumes.
//!
//! It joins the kernel's mount tables (`holding.rs`) with the key digests that are written on the snapshots
//! (`volume.rs`), and with the objects themselves if they have changed since (`reading.rs`). No mount shows a
//! container's variables, so those go by times (`variables.rs`). So does the last run of a container that has crashed
//! (`last_run.rs`).

mod files;
mod holding;
mod last_run;
mod observation;
pub(crate) mod reading;
mod variables;
mod verdict;
pub(crate) mod volume;

pub(crate) use self::files::read_by_init_container;
pub(crate) use self::last_run::read_by_run;
pub(crate) use self::observation::{Baseline, Observation};
pub(crate) use self::volume::Volume;
