//! Turns an `Observation` into a verdict for each container.

use downward_csi_model::pod::ContainerUses;
use downward_csi_model::protocol::Verdict;

use super::observation::{Baseline, Observation};
use super::{files, variables};
use crate::cluster::signal_requests;
use crate::holders::judge::{self, Reload};

impl Observation {
    /// The worse of the verdicts on the container's files and on its variables.
    pub fn verdict(&self, container: &ContainerUses, baseline: Baseline) -> Verdict {
        let of_files = files::evidence(self, container, baseline).into_iter();
        let of_files = of_files.map(|evidence| judge::verdict(evidence, self.reload(container)));
        let of_variables = variables::evidence(self, container, baseline);
        let of_variables = of_variables.map(|it| judge::verdict(it, Reload::by_annotation(container.reloads)));
        of_files.chain(of_variables).max().unwrap_or(Verdict::Current)
    }

    pub(super) fn reload(&self, container: &ContainerUses) -> Reload {
        let requests = signal_requests::of(&self.volume.pod, self.volume.target.volume());
        let wants_signal = requests.iter().any(|request| request.container == container.name);
        let has_changed = || self.is_since_start(container, files::last_change(&self.records, Baseline::Newest));
        match container.reloads {
            true => Reload::Declared,
            false if wants_signal && self.marks.sent.contains(&container.name) => Reload::SignalSent,
            // A signal is due, unless the container was annotated only after the pod's signals for these files were
            // sent.
            false if wants_signal && !(self.marks.is_settled && has_changed()) => Reload::SignalDue,
            false => Reload::Nothing,
        }
    }
}
