//! Decides what to do next in one namespace. There is no I/O here, and the time is an argument.
//!
//! [`plan`] takes the observed [`Workloads`] and the [`Ledger`], brings the ledger up to date, and returns at most one
//! request. Its steps are:
//!
//! 1. `changes.rs` notes new versions of Secrets, and acts on `resume`.
//! 2. `follow.rs` takes each open rollout to its next stage. `trial.rs`, `replacing.rs` and `revert.rs` handle the
//!    stages, `evidence.rs` judges the new pods, `confirm.rs` makes sure that their status is up to date, and
//!    `ending.rs` records a failure or an end.
//! 3. `queue.rs` orders the workloads that are behind, and `gates.rs` says whether each may start. `method.rs` chooses
//!    the request that begins a trial.

mod board;
mod changes;
mod clock;
mod confirm;
mod describe;
mod ending;
mod evidence;
mod follow;
mod gates;
mod ledger;
mod method;
mod observed;
mod output;
mod planner;
mod queue;
mod replacing;
mod revert;
mod rollout;
mod settings;
mod trial;

use jiff::Timestamp;

pub use self::board::{Board, Others};
pub use self::clock::{after, between};
pub use self::ledger::{Control, Ended, Ledger, Outcome, Resume, Secret};
pub use self::observed::{Crash, MinReady, Pod, Spec, Workload, Workloads};
pub use self::output::{Action, Edit, Event, Plan, Reason, Reply, Request, State, View};
use self::planner::Planner;
pub use self::queue::preview;
pub use self::rollout::{Before, Cause, Cutoff, Failure, Progress, Rollout, Stage};
pub use self::settings::{Actor, Settings};

/// Runs one pass of the engine for one namespace. Updates `ledger`, and returns the next request and what to report.
pub fn plan(workloads: &Workloads, ledger: &mut Ledger, others: Others, settings: &Settings, now: Timestamp) -> Plan {
    let mut planner = Planner::new(workloads, ledger, others, settings, now);
    planner.note_changes();
    planner.resume();
    planner.watch_finished_pods();
    planner.follow_rollouts();
    planner.start_next();
    planner.find_leftovers();
    planner.finish()
}
