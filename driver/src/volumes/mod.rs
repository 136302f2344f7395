//! Publishes, refreshes and recovers a volume. All three use the same steps: gather the sources, render and install.
//!
//! Each target has one worker task, so calls for it never overlap and a volume that waits delays no other. Start with
//! `Worker::publish`, and then `phase.rs`, which has the rule for when a worker tries again.

mod absence;
mod admission;
mod blocked;
mod calls;
mod error;
mod inputs;
mod notifier;
mod output;
mod phase;
mod plan;
mod registry;
mod rendering;
mod report;
mod signals;
mod worker;

pub(crate) use self::blocked::Blocked;
pub(crate) use self::calls::{Message, Reply, Request};
pub use self::error::Error;
pub(crate) use self::inputs::{Inputs, Start, Update};
pub(crate) use self::plan::Plan;
pub(crate) use self::registry::Registry;
pub(crate) use self::rendering::Rendering;
pub(crate) use self::report::Status;
pub use self::report::{Freshness, Report, State, VolumeReport};
pub(crate) use self::worker::Worker;
