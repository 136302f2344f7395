//! Finds out which containers hold a Secret or ConfigMap, and whether they have its newest value.
//!
//! `scope.rs` reads the objects' metadata and the pods, and queries the drivers. `rows.rs` turns the results into a
//! state for each use.

mod drivers;
pub(crate) mod object;
pub(crate) mod output;
mod rows;
mod scope;
mod versions;
mod wait;
mod workload;

pub(crate) use self::rows::{Allow, Conclusion, Replacement, Row, State};
pub(crate) use self::scope::{Scope, Survey};
pub(crate) use self::versions::Key;
pub(crate) use self::wait::Wait;
pub(crate) use self::workload::workload_of;
#[cfg(test)]
pub(crate) use self::{drivers::Answers, rows::Evidence, versions::Version, versions::Versions};
