//! The inputs and the output of one pass, which the steps of the engine share.

use downward_csi_model::change::Change;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::board::Others;
use super::clock::Clock;
use super::ledger::Ledger;
use super::observed::{Spec, Workload, Workloads};
use super::output::{Action, Event, Plan, Reason, Request};
use super::settings::Settings;

/// The maximum number of Secrets that one message names.
const LISTED: usize = 4;

pub(super) struct Planner<'a> {
    pub workloads: &'a Workloads,
    pub ledger: &'a mut Ledger,
    pub others: Others<'a>,
    pub settings: &'a Settings,
    pub clock: Clock,
    pub plan: Plan,
}

/// A workload of a kind that can be rolled, with at least one desired replica.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub name: &'a str,
    pub workload: &'a Workload,
    pub spec: &'a Spec,
}

impl<'a> Target<'a> {
    pub fn find(workloads: &'a Workloads, name: &str) -> Option<Self> {
        let (name, workload) = workloads.get_key_value(name)?;
        Some(Self { name, workload, spec: workload.spec.as_deref().filter(|spec| spec.replicas > 0)? })
    }

    /// True if the engine may change the workload, and a new template would replace its pods.
    pub fn can_be_rolled(self) -> bool {
        self.workload.is_enabled && self.spec.obstacle.is_none()
    }
}

impl<'a> Planner<'a> {
    pub fn new(
        workloads: &'a Workloads,
        ledger: &'a mut Ledger,
        others: Others<'a>,
        settings: &'a Settings,
        now: Timestamp,
    ) -> Self {
        Self { workloads, ledger, others, settings, clock: Clock::new(now), plan: Plan::default() }
    }

    pub fn finish(self) -> Plan {
        Plan { next_pass: self.clock.next(), ..self.plan }
    }

    pub fn post(&mut self, workload: &str, reason: Reason, message: String) {
        self.plan.events.push(Event { workload: workload.to_owned(), reason, message });
    }

    /// Sets the plan's request, unless the plan already has one. In that case a later pass makes the request again.
    pub fn request(&mut self, workload: &str, request: Request) {
        self.plan.action.get_or_insert_with(|| Action::new(workload, request));
    }

    /// If a Secret that the workload uses or lacks is halted because it failed on another workload, returns that Secret
    /// and that workload's name.
    pub fn halt_by_another(&self, target: Target, change: &Change) -> Option<(&ObjectName, &String)> {
        let others = self.ledger.rollouts.iter().filter(|(name, _)| *name != target.name);
        let mut halts = others.flat_map(|(name, rollout)| rollout.halts.iter().map(move |object| (object, name)));
        halts.find(|(object, _)| change.has(object) || target.spec.uses.contains(object))
    }

    /// Returns the newest reported versions of the Secrets in `wanted`, which are the versions that a new pod gets,
    /// together with the versions in `earlier` of all other Secrets.
    pub fn newest(&self, wanted: &Change, earlier: &Change) -> Change {
        let newest = self.ledger.secrets_of(wanted).flat_map(|secret| secret.reported.iter());
        newest.chain(earlier.iter().filter(|(object, _)| !wanted.has(object))).cloned().collect()
    }
}

/// Formats the Secrets and their versions for a message.
pub(super) fn versions(change: &Change) -> String {
    listed(change.objects().map(|object| change.only(object).to_string()))
}

/// Joins the first few items with commas, and adds a count of the rest.
pub(super) fn listed(items: impl Iterator<Item = String>) -> String {
    let mut items = items.fuse();
    let first = Vec::from_iter(items.by_ref().take(LISTED)).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
