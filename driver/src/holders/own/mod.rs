//! Gathers the evidence for the driver's own volumes.
//!
//! The kernel's mount tables show which snapshot each container has (`holding.rs`). The key digests stored on that
//! snapshot (`volume.rs`) are compared with the objects, which are read again if they have changed (`reading.rs`). No
//! mount shows a container's variables, so those are judged by timestamps (`variables.rs`). The last run of a crashed
//! container is judged by timestamps too (`last_run.rs`).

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
