//! Works out what each container has of each object, and whether that is what the API has now.
//!
//! `own` gathers the evidence for the driver's volumes, and `kubelets` for variables and built-in volumes. Both read it
//! afresh from the node, so a restart of the driver loses none. `observer.rs` writes down the little that would be gone
//! by the time of a question. `judge.rs` alone turns evidence into a verdict: for the commands (`query.rs`), for
//! `inspect` (`inspect.rs`) and for the metric and the Events (`behind.rs`, `unready.rs`).

pub mod behind;
pub mod inspect;
mod judge;
mod kubelets;
mod objects;
pub mod observer;
mod own;
pub mod query;
mod strays;
mod successors;
pub mod unready;
