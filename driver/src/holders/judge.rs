//! The one rule that says whether a container is behind, whatever the route. No I/O.

use downward_csi_model::protocol::{Doubt, Verdict};

/// How a value reaches a container, and whether what it has there is the same as the baseline.
#[derive(Clone, Copy, Debug)]
pub enum Evidence {
    /// It keeps what it got at its start.
    Kept { is_same: bool },
    /// It sees its files change. `has_changed` is whether they have done so since it started.
    Follows { is_same: bool, has_changed: bool },
    /// It has no process, and will start on files that kubelet keeps up to date.
    Awaits { is_same: bool },
}

/// What shows that a container's program reads its files again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    Nothing,
    /// The pod's annotation says that it does so by itself.
    Declared,
    SignalDue,
    SignalSent,
}

impl Reload {
    pub fn by_annotation(reloads: bool) -> Self {
        if reloads { Self::Declared } else { Self::Nothing }
    }
}

/// Files that have changed and then changed back count as changed, since a program may have read them in between.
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
