//! Works out which value of each object each container has, and whether that is the value in the API now.
//!
//! `own` gathers the evidence for the driver's own volumes, and `kubelets` gathers it for the environment variables and
//! built-in volumes that kubelet serves. Both read the evidence from the node each time, so a restart of the driver
//! loses none of it. `observer.rs` records the few facts that would be gone by the time someone asks. Only `judge.rs`
//! turns evidence into a verdict, both for the commands (`query.rs`) and for `inspect`, the metric and the Events
//! (`inspect.rs`).

pub(crate) mod inspect;
mod judge;
mod kubelets;
mod objects;
pub(crate) mod observer;
mod own;
pub(crate) mod query;
mod strays;
mod successors;

pub(crate) use self::kubelets::files::bound_path;
pub(crate) use self::own::volume::Volume;
