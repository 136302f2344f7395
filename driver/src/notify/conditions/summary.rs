//! Summarises the findings from `holders` about one pod. No I/O.

use std::collections::BTreeMap;

use downward_csi_model::change::{Change, Lag, Report, Revision};
use downward_csi_model::protocol::{Doubt, Finding, LastRun, Verdict};
use downward_csi_model::source::ObjectName;

pub struct Summary {
    /// The report for the pod's condition, if the pod is behind.
    pub behind: Option<Report>,
    /// The reason why the state of some use of an object could not be determined, if there is such a use.
    pub doubt: Option<Doubt>,
    /// Whether some container is about to get the current value without a restart.
    pub is_catching_up: bool,
    /// Whether it is unknown which value some container has or last ran with. If so, the pod is not reported as caught
    /// up.
    may_be_behind: bool,
}

impl Summary {
    /// Summarises `findings`. `revisions` has the revision of each of the pod's objects that has been read.
    pub fn of<'a>(findings: impl Iterator<Item = &'a Finding>, revisions: &BTreeMap<ObjectName, Revision>) -> Self {
        let (mut worst, mut change) = (None, Change::default());
        let (mut doubt, mut is_catching_up, mut may_be_behind) = (None, false, false);
        for Finding { object, verdict, last_run, blocked, .. } in findings {
            if *last_run == LastRun::Unknown {
                may_be_behind = true;
            }
            let lag = match verdict {
                _ if *last_run == LastRun::Old => Some(Lag::Old),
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
                    // These two doubts can last for the life of the pod, so they do not count. In both cases `last_run`
                    // shows which value the container last had.
                    may_be_behind |= !matches!(own, Doubt::Starting | Doubt::StartedAsVariablesChanged);
                    None
                }
            };
            match (lag, revisions.get(object)) {
                (None, _) => {}
                (Some(_), None) => (doubt, may_be_behind) = (Some(Doubt::ApiSlow), true),
                (Some(_), Some(revision)) => {
                    worst = worst.max(lag);
                    change.extend([(object.clone(), *revision)]);
                }
            }
        }
        Self {
            behind: worst.map(|lag| Report { lag, change, cause: String::new() }),
            doubt,
            is_catching_up,
            may_be_behind,
        }
    }

    /// True when no container has an earlier value, last ran with one, or may have done so.
    pub fn is_current(&self) -> bool {
        self.behind.is_none() && !self.may_be_behind && !self.is_catching_up
    }

    /// True when only a change of the pod or of its objects can lead to other findings.
    pub fn is_final(&self) -> bool {
        self.doubt.is_none() && !self.may_be_behind && !self.is_catching_up
    }
}

/// Returns the report that replaces `earlier` once the pod is current. A pod that was never behind gets no report.
pub fn caught_up(earlier: Option<&Report>, revisions: &BTreeMap<ObjectName, Revision>) -> Option<Report> {
    let earlier = earlier?;
    if !earlier.is_behind() {
        return Some(earlier.clone());
    }
    let now = earlier.change.iter().filter_map(|(object, _)| Some((object.clone(), *revisions.get(object)?)));
    Some(Report { lag: Lag::CaughtUp, change: now.collect(), cause: String::new() })
}
