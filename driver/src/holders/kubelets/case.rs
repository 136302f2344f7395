//! The facts about one container from which its verdict is worked out.

use downward_csi_model::pod::ContainerUses;
use downward_csi_model::protocol::{Doubt, LastRun, Verdict};

use crate::cluster::PodFacts;
use crate::containers::Record;
use crate::store::{History, PodDirectories};

/// A container's state, according to the container runtime and the kernel.
pub enum Run {
    Running(Record),
    /// The container is an init container that has completed.
    Finished(Record),
    /// The container has no process. The record describes its last run, if it has had one.
    Waiting(Option<Record>),
}

/// The verdicts on a container and on its last run, for one object through one mount or variable.
pub type Judged = (Verdict, LastRun);

/// Everything needed to judge one container. Judging reads files, so it runs on a thread that may block.
pub struct Case<'a> {
    pub pod: &'a PodFacts,
    pub container: &'a ContainerUses,
    pub run: &'a Run,
    pub history: &'a History,
    pub directories: &'a PodDirectories,
}

pub fn too_large() -> Doubt {
    Doubt::Unreadable { what: "the container's objects".to_owned(), error: "their total size is too large".to_owned() }
}
