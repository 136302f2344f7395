//! The phases of a volume, and the rule that decides when a volume retries.
//!
//! ```text
//!           first publish           first snapshot
//! Vacant ----------------> Waiting ----------------> Following ---> Frozen
//!   ^                       |   ^                       ^             ^
//!   |     kubelet's call    v   | kubelet               | republish   |
//!   +------ has ended - Lingering calls again        Unclaimed -------+
//! ```
//!
//! An unpublish leads from every phase to `Vacant`. A volume that an earlier run mounted starts as `Unclaimed`.

use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::render::Meta;
use downward_csi_model::spec::Refresh;
use tokio::time::Instant;

use super::blocked::Cause;
use super::calls::Callers;
use super::inputs::Inputs;
use super::output::Output;
use crate::backoff::{self, Backoff, Pace};

pub enum Phase {
    /// Nothing is mounted and no call is waiting, so the worker exits.
    Vacant,
    /// A first publish is waiting for a complete snapshot. A pod is held up, so retries use the urgent pace, and a
    /// cause that waiting cannot fix makes the publish fail.
    Waiting { inputs: Box<Inputs>, output: Box<Output>, callers: Callers },
    /// The publish has timed out, and nothing is retried until kubelet calls again. The worker stays alive until then,
    /// so that the pod's Event is not posted twice.
    Lingering { until: Instant, refresh: Refresh },
    /// The volume is mounted, and takes a snapshot at each change. Retries use the relaxed pace, and no failure
    /// unmounts the volume.
    Following { inputs: Box<Inputs>, output: Box<Output> },
    /// The volume is mounted, and takes no more snapshots: it is a `never` volume, its pod is gone, or its pod is
    /// terminating and has no valid token. Only work on the mounted files is retried.
    Frozen { output: Box<Output> },
    /// The volume is mounted, but the driver does not have its attributes. Nothing happens until a republish brings
    /// them.
    Unclaimed { meta: Option<Arc<Meta>> },
}

/// The result of an attempt to take a snapshot, or to finish work on the mounted files.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// The files match the newest version of every source.
    UpToDate,
    /// The files are up to date, but the chain of owners is incomplete for a reason that may be temporary.
    OwnersInDoubt,
    /// Work on an earlier snapshot will not finish before this time.
    Deferred(Instant),
    Blocked(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// A watch will report the change that fixes the cause, so the volume needs no timer.
    OnChange,
    /// The cache retries the read, once for all volumes of the service account, at least as often as `Phase::pace`
    /// requires.
    ByCache,
    After(Duration),
    /// The first publish fails now, and kubelet decides when to call again.
    Refuse,
}

/// Decides when a volume retries. `waiting` is true if its phase is `Waiting`.
pub fn retry(outcome: Outcome, waiting: bool, backoff: &mut Backoff) -> Retry {
    let poll = pace(waiting).interval();
    let cause = match outcome {
        Outcome::UpToDate => {
            *backoff = Backoff::default();
            return Retry::OnChange;
        }
        Outcome::OwnersInDoubt => return Retry::After(backoff.next(poll)),
        Outcome::Deferred(until) => return Retry::After(until.duration_since(Instant::now())),
        Outcome::Blocked(cause) => cause,
    };
    match cause {
        Cause::Invalid | Cause::VolumeLimit | Cause::Memory | Cause::ObjectTooLarge | Cause::Mount if waiting => {
            Retry::Refuse
        }
        Cause::Missing
        | Cause::Unmatched
        | Cause::Invalid
        | Cause::VolumeLimit
        | Cause::NodeUnread
        | Cause::FactUnwatched => Retry::OnChange,
        Cause::ObjectForbidden | Cause::ObjectUnread | Cause::TokenRefused | Cause::ObjectTooLarge => Retry::ByCache,
        // No watch covers owners, or a pod that is missing from the watch on the node's pods, so poll.
        Cause::TopMissing | Cause::TopForbidden | Cause::PodUnread => Retry::After(poll.mul_f64(backoff::jitter())),
        Cause::OwnersUnread | Cause::FactUnread => Retry::After(poll.min(backoff::OUTAGE).mul_f64(backoff::jitter())),
        // Nothing reports that memory was freed, that kubelet mounted a tmpfs, or that a system call would now succeed,
        // so poll.
        Cause::Memory | Cause::EnvVolumeAwaited => Retry::After(backoff.next(backoff::URGENT_POLL)),
        Cause::Mount | Cause::MountInside | Cause::EnvVolumeUnwritable => Retry::After(backoff.next(backoff::OUTAGE)),
    }
}

fn pace(waiting: bool) -> Pace {
    if waiting { Pace::Urgent } else { Pace::Relaxed }
}

impl Phase {
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting { .. })
    }

    pub fn pace(&self) -> Pace {
        pace(self.is_waiting())
    }

    pub fn is_mounted(&self) -> bool {
        match self {
            Self::Vacant | Self::Waiting { .. } | Self::Lingering { .. } => false,
            Self::Following { .. } | Self::Frozen { .. } | Self::Unclaimed { .. } => true,
        }
    }

    /// Returns the phase, and leaves `Vacant` in its place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Vacant)
    }

    pub fn inputs(&mut self) -> Option<&mut Inputs> {
        match self {
            Self::Waiting { inputs, .. } | Self::Following { inputs, .. } => Some(inputs),
            Self::Vacant | Self::Lingering { .. } | Self::Frozen { .. } | Self::Unclaimed { .. } => None,
        }
    }

    pub fn output(&mut self) -> Option<&mut Output> {
        match self {
            Self::Waiting { output, .. } | Self::Following { output, .. } | Self::Frozen { output } => Some(output),
            Self::Vacant | Self::Lingering { .. } | Self::Unclaimed { .. } => None,
        }
    }

    /// Ends the phase, and returns its waiting calls and its output. The caller must answer the calls and close the
    /// output.
    pub fn end(&mut self) -> (Callers, Option<Box<Output>>) {
        match self.take() {
            Self::Waiting { output, callers, .. } => (callers, Some(output)),
            Self::Following { output, .. } | Self::Frozen { output } => (Callers::default(), Some(output)),
            Self::Vacant | Self::Lingering { .. } | Self::Unclaimed { .. } => (Callers::default(), None),
        }
    }
}
