//! Rolls workloads. `plan.rs` chooses them, `preflight.rs` checks that their new pods could start, and `target.rs`
//! rolls each until `health.rs` says that it is done.

pub(crate) mod health;
mod plan;
pub(crate) mod preflight;
mod target;

pub(crate) use self::health::Progress;
pub(crate) use self::plan::{Plan, Step};
pub(crate) use self::target::{DryRun, Rollout, Start, Target};
