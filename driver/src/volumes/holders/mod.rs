//! Works out which snapshot each container holds, and whether that shows what the API has now.
//!
//! The driver keeps no account of this, so a restart loses none. Each answer joins three things that it reads afresh:
//! the kernel's mount tables (`holding.rs`), the imprints that are written on the snapshots (`volume.rs`), and the
//! objects themselves if they have changed since (`reading.rs`). No mount shows a container's variables, so those go
//! by times (`variables.rs`).

pub mod behind;
mod holding;
pub mod inspect;
pub mod query;
mod reading;
mod variables;
pub mod volume;
pub mod wire;
