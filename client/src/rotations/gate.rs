//! Decides from the Rotations whether `holders --wait` must fail now, must go on waiting, or may end.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use downward_csi_rollout::plan::State;

use super::requests::Rotations;
use super::summary::Summary;
use crate::survey::{Allow, Conclusion, Key, Scope, Survey};

/// How long the controller gets to notice a fix that was written just before the command started.
const TIME_TO_NOTICE_A_FIX: Duration = Duration::from_secs(3);

/// What the Rotations mean for `holders --wait`.
pub enum Decision {
    /// No Rotation holds up the command.
    Clear,
    /// It is not known yet whether the newest value is good. The string says why.
    Undecided(String),
    /// The newest value has failed in these Rotations.
    Halted(Vec<Summary>),
}

#[derive(Default)]
pub struct Gate {
    /// True once it is known that the Rotations cannot be read.
    is_off: bool,
    /// The objects that have had a row which is behind. If the user names no object, only the Rotations of these
    /// objects count.
    behind: BTreeSet<Key>,
    /// When the Rotations were first read, and which of them have shown a failure at every read since. These failures
    /// are ignored for [`TIME_TO_NOTICE_A_FIX`].
    old_failures: Option<(Instant, BTreeSet<Key>)>,
}

fn key(summary: &Summary) -> Key {
    (summary.namespace.clone(), summary.object.clone())
}

impl Gate {
    /// Reads the Rotations, and decides whether the wait may end. Call this after each survey.
    pub async fn check(&mut self, scope: &Scope, survey: &Survey, allow: Allow) -> Decision {
        let behind = survey.rows.iter().filter(|row| row.conclusion(allow) == Conclusion::Behind);
        self.behind.extend(behind.filter_map(|row| Some((row.namespace.clone(), row.object.clone()?))));
        if self.is_off || (scope.objects.is_empty() && self.behind.is_empty()) {
            return Decision::Clear;
        }
        let rotations = Rotations { api: &scope.api, namespace: scope.namespace.as_deref() };
        match rotations.read_if_possible(&scope.objects).await {
            Ok(Some(summaries)) => self.decide(summaries, !scope.objects.is_empty()),
            Ok(None) => {
                self.is_off = true;
                Decision::Clear
            }
            Err(error) => Decision::Undecided(format!("cannot read the Rotations: {error:#}")),
        }
    }

    fn decide(&mut self, mut summaries: Vec<Summary>, are_named: bool) -> Decision {
        let failures = BTreeSet::from_iter(summaries.iter().filter(|summary| summary.has_failed()).map(key));
        let (first_read, old_failures) = self.old_failures.get_or_insert_with(|| (Instant::now(), failures.clone()));
        old_failures.retain(|key| failures.contains(key) && first_read.elapsed() < TIME_TO_NOTICE_A_FIX);

        summaries.retain(|summary| are_named || self.behind.contains(&key(summary)));
        let (halted, others): (Vec<_>, Vec<_>) =
            summaries.into_iter().partition(|summary| summary.has_failed() && !old_failures.contains(&key(summary)));
        if !halted.is_empty() {
            return Decision::Halted(halted);
        }
        others.iter().find_map(why_undecided).map_or(Decision::Clear, Decision::Undecided)
    }
}

/// Returns the reason if the newest value has yet to pass a trial. The rows alone are not enough: a workload with one
/// replica has no old container during its trial, so a bad value would look like a success.
fn why_undecided(summary: &Summary) -> Option<String> {
    let object = summary.object.short();
    match summary.first(State::Trial) {
        Some(workload) => Some(format!("{object} is on trial in {}", workload.name)),
        None => summary.is_halted().then(|| format!("{object} is halted until a fix has passed its trial")),
    }
}
