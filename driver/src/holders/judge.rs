//! The rule that decides whether a container is behind, for every route by which a value can reach it. This module does
//! no I/O.

use downward_csi_model::protocol::{Doubt, Verdict};

/// How a value reaches a container. In each variant, `is_same` is true when the container's value matches the value
/// that it is being compared with.
#[derive(Clone, Copy, Debug)]
pub enum Evidence {
    /// The container keeps the value that it got when it started.
    Kept { is_same: bool },
    /// The container's files are updated while it runs. `has_changed` is true if they have changed since it started.
    Follows { is_same: bool, has_changed: bool },
    /// The container is not running, and will start with files that kubelet keeps up to date.
    Awaits { is_same: bool },
}

/// The evidence, if any, that a container's program reloads its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    Nothing,
    /// The pod's annotation declares that the program reloads its files by itself.
    Declared,
    SignalDue,
    SignalSent,
}

impl Reload {
    pub fn by_annotation(reloads: bool) -> Self {
        if reloads { Self::Declared } else { Self::Nothing }
    }
}

/// Turns the evidence about a container into a verdict. Files that changed and then changed back count as changed,
/// because a program may have read them in between.
pub fn verdict(evidence: Result<Evidence, Doubt>, reload: Reload) -> Verdict {
    use Evidence::{Awaits, Follows, Kept};
    match evidence {
        Err(doubt) => Verdict::Unknown(doubt),
        Ok(Kept { is_same: true } | Awaits { is_same: true }) => Verdict::Current,
        Ok(Follows { is_same: true, has_changed: false }) => Verdict::Current,
        Ok(Follows { is_same: true, has_changed: true }) => match reload {
            Reload::Nothing => Verdict::Delivered,
            Reload::SignalDue => Verdict::SignalDue,
            Reload::Declared | Reload::SignalSent => Verdict::Current,
        },
        Ok(Follows { is_same: false, .. }) if reload == Reload::Nothing => Verdict::Old,
        Ok(Follows { is_same: false, .. } | Awaits { is_same: false }) => Verdict::FilesDue,
        Ok(Kept { is_same: false }) => Verdict::Old,
    }
}
