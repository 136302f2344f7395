//! The state that a namespace's reporter keeps for one pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::change::{Change, Report, Revision};
use downward_csi_model::pod::{Route, Stage};
use downward_csi_model::protocol::{Finding, LastRun, Verdict};
use downward_csi_model::source::ObjectName;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::followed::Key;
use super::revisions::Revisions;
use super::summary::Summary;
use super::writer::Writer;
use crate::backoff::Backoff;
use crate::cluster::{Event, PodFacts};
use crate::context::Context;
use crate::pacer::Pacer;

/// How long a pod's state may stay unknown before the pod gets a warning Event.
const DOUBT_WARNING_DELAY: Duration = Duration::from_secs(120);

pub struct Tracked {
    pub facts: Arc<PodFacts>,
    pub is_labelled: bool,
    pub objects: BTreeSet<Key>,
    /// The pod's objects whose own label or annotation opts them out of rollouts.
    pub opted_out: BTreeSet<ObjectName>,
    pub revisions: Revisions,
    /// When to check the pod next, unless something changes first.
    pub due: Option<Instant>,
    pub backoff: Backoff,
    /// When the data that the pod uses may last have changed.
    pub changed_at: Option<Instant>,
    /// Whether the last findings were discarded because the data that the pod uses changed during the check.
    was_overtaken: bool,
    /// The uses that have been found current, each as a container name, a route, an object and the object's revision.
    confirmed: BTreeSet<(String, Route, ObjectName, Revision)>,
    in_doubt_since: Option<Instant>,
    warning: Option<AbortOnDropHandle<()>>,
    /// The task that writes the pod's condition. It starts once the pod needs a condition or already has one.
    writer: Option<Writer>,
}

impl Tracked {
    pub fn new(facts: Arc<PodFacts>, context: &Context) -> Self {
        Self {
            revisions: Revisions::resume(&context.histories.get(&facts.source.version.uid).reported),
            facts,
            is_labelled: false,
            objects: BTreeSet::new(),
            opted_out: BTreeSet::new(),
            due: None,
            backoff: Backoff::default(),
            changed_at: None,
            was_overtaken: false,
            confirmed: BTreeSet::new(),
            in_doubt_since: None,
            warning: None,
            writer: None,
        }
    }

    pub fn judge_now(&mut self) {
        (self.due, self.backoff) = (Some(Instant::now()), Backoff::default());
    }

    /// Records that the data which the pod uses may have changed, and makes the pod due for a check.
    pub fn note_change(&mut self) {
        self.changed_at = Some(Instant::now());
        self.judge_now();
    }

    /// True if the pod's annotation or the object itself says that a change of the object starts no rollout.
    fn ignores(&self, object: &ObjectName) -> bool {
        self.facts.ignored.contains(object) || self.opted_out.contains(object)
    }

    /// Summarises the findings about this pod. `revisions` are the revisions of the objects that were checked.
    ///
    /// The evidence about a container that has exited can be less exact than the evidence was while it ran. So once a
    /// container has been found current for a revision, a crash alone does not make it count as behind.
    pub fn summarize(&mut self, findings: &[Finding], revisions: &BTreeMap<ObjectName, Revision>) -> Summary {
        self.confirmed.retain(|(.., object, revision)| revisions.get(object) == Some(revision));
        let is_own = |it: &&Finding| it.pod == self.facts.source.version.uid && !self.ignores(&it.object);
        let mut own: Vec<_> = findings.iter().filter(is_own).cloned().collect();
        for finding in own.iter_mut().filter(|finding| finding.verdict == Verdict::Current) {
            let Some(revision) = revisions.get(&finding.object) else { continue };
            let used = (finding.container.clone(), finding.route.clone(), finding.object.clone(), *revision);
            if self.confirmed.contains(&used) {
                finding.last_run = LastRun::NotBehind;
            } else if finding.last_run == LastRun::NotBehind {
                self.confirmed.insert(used);
            }
        }
        Summary::of(own.iter(), revisions)
    }

    /// The revision to report for each object that has been read and that the pod does not ignore.
    pub fn present_revisions(&self) -> BTreeMap<ObjectName, Revision> {
        let mut revisions = self.revisions.all();
        revisions.retain(|name, _| !self.ignores(name));
        revisions
    }

    /// Returns true if the findings must be discarded, because they may describe later data than the `judged`
    /// revisions. It never returns true twice in a row, so that a pod whose object changes constantly still gets its
    /// condition.
    pub fn note_overtaking(&mut self, judged: &BTreeMap<ObjectName, Revision>) -> bool {
        self.was_overtaken = !self.was_overtaken && *judged != self.present_revisions();
        self.was_overtaken
    }

    /// Stores the versions of the pod's report, so that a restarted driver can keep them.
    pub async fn store_revisions(&self, context: &Context) {
        let reported = self.report().map(|report| self.revisions.to_store(&report)).unwrap_or_default();
        let (histories, uid) = (context.histories.clone(), self.facts.source.version.uid.clone());
        if histories.get(&uid).reported != reported {
            let store = move || histories.update(&uid, |history| history.reported = reported);
            context.threads.run(&self.facts.namespace, store).await;
        }
    }

    /// Returns the report that the pod's condition has, or will have once a pending write finishes.
    pub fn report(&self) -> Option<Report> {
        self.writer.as_ref().map_or_else(|| self.facts.report.clone(), |writer| writer.wanted.borrow().clone())
    }

    /// Returns the pod's report without the objects that the pod now ignores. Returns `None` if no object is left,
    /// because ignoring a change does not mean that the pod has caught up.
    pub fn report_without_ignored(&self) -> Option<Report> {
        let report = self.report()?;
        let change: Change = report.change.iter().filter(|(object, _)| !self.ignores(object)).cloned().collect();
        (!change.is_empty()).then_some(Report { change, ..report })
    }

    /// Arranges for `report` to be written to the pod's condition, unless the condition already has it. `None` removes
    /// the condition.
    pub fn want(&mut self, report: Option<Report>, context: &Arc<Context>, pacer: &Arc<Pacer>) {
        let report = report.map(|report| self.revisions.capped(report));
        match &self.writer {
            None if report.is_none() && self.facts.report.is_none() => {}
            None => self.writer = Some(Writer::start(context.clone(), pacer.clone(), self.facts.identity(), report)),
            Some(writer) if *writer.wanted.borrow() != report => drop(writer.wanted.send_replace(report)),
            Some(_) => {}
        }
    }

    /// Records why the pod's state is unknown, if it is. An unknown state starts no rollout, so a running pod gets one
    /// warning Event if the state stays unknown for `DOUBT_WARNING_DELAY`.
    pub fn note_doubt(&mut self, doubt: Option<String>, context: &Context) {
        let is_waiting = self.facts.uses.containers.iter().any(|it| matches!(it.stage, Stage::Waiting { .. }));
        let Some(doubt) = doubt.filter(|_| !is_waiting) else {
            return (self.in_doubt_since, self.warning) = (None, None);
        };
        if self.in_doubt_since.get_or_insert_with(Instant::now).elapsed() >= DOUBT_WARNING_DELAY
            && self.warning.is_none()
        {
            let message = format!(
                "the driver cannot tell whether this pod has old values, so a change might not start a rollout: {doubt}"
            );
            let event = Event { warning: true, reason: "PodUnjudged", message };
            self.warning = Some(context.cluster.events.post_in_background(self.facts.identity(), event));
        }
    }
}

/// Returns the parts of a pod that can change the findings about it, even if its objects do not change.
pub fn what_matters(pod: &PodFacts) -> impl PartialEq {
    let runs = pod.uses.containers.iter().map(|it| (it.id.as_deref(), it.stage, it.reloads));
    (Vec::from_iter(runs), &pod.ignored, &pod.details.annotations)
}
