//! Sums up the judge's findings about one pod. No I/O.

use std::collections::BTreeMap;

use downward_csi_model::change::{Change, Lag, Report, Revision};
use downward_csi_model::protocol::{Doubt, Finding, Verdict};
use downward_csi_model::source::ObjectName;

pub struct Summary {
    /// There if the pod is behind.
    pub behind: Option<Report>,
    /// Why the judge cannot tell, for some use.
    pub doubt: Option<Doubt>,
    /// Whether some container is about to catch up by itself.
    pub is_catching_up: bool,
}

impl Summary {
    /// `revisions` has those of the pod's objects that have been read.
    pub fn of<'a>(findings: impl Iterator<Item = &'a Finding>, revisions: &BTreeMap<ObjectName, Revision>) -> Self {
        let (mut worst, mut change) = (None, Change::default());
        let (mut doubt, mut is_catching_up) = (None, false);
        for Finding { object, verdict, blocked, .. } in findings {
            let lag = match verdict {
                Verdict::Current => None,
                Verdict::Delivered => Some(Lag::Delivered),
                Verdict::Old => Some(Lag::Old),
                Verdict::FilesDue if blocked.is_some() => Some(Lag::Old),
                Verdict::FilesDue | Verdict::SignalDue => {
                    is_catching_up = true;
                    None
                }
                Verdict::Unknown(own) => {
                    doubt = Some(own.clone());
                    None
                }
            };
            match (lag, revisions.get(object)) {
                (None, _) => {}
                (Some(_), None) => doubt = Some(Doubt::ApiSlow),
                (Some(_), Some(revision)) => {
                    worst = worst.max(lag);
                    change.extend([(object.clone(), *revision)]);
                }
            }
        }
        Self { behind: worst.map(|lag| Report { lag, change, cause: String::new() }), doubt, is_catching_up }
    }

    pub fn is_final(&self) -> bool {
        self.doubt.is_none() && !self.is_catching_up
    }
}

/// The report that follows `earlier`, for a pod that is current. One that was never behind gets none.
pub fn caught_up(earlier: Option<&Report>, revisions: &BTreeMap<ObjectName, Revision>) -> Option<Report> {
    let earlier = earlier?;
    if !earlier.is_behind() {
        return Some(earlier.clone());
    }
    let now = earlier.change.iter().filter_map(|(object, _)| Some((object.clone(), *revisions.get(object)?)));
    Some(Report { lag: Lag::CaughtUp, change: now.collect(), cause: String::new() })
}
