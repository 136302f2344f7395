//! The task that checks the labelled pods of one namespace for old values, whenever the pods or their objects change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::change::{Lag, OnChange, Report, Revision};
use downward_csi_model::pod::Objects;
use downward_csi_model::protocol::Question;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::followed::{Followed, Key, Latest};
use super::summary::caught_up;
use super::tracked::{Tracked, what_matters};
use super::used;
use crate::backoff::{POLL, at};
use crate::cluster::PodFacts;
use crate::cluster::namespaces::Labels;
use crate::context::Context;
use crate::holders::{Volume, query};
use crate::pacer::Pacer;
use crate::volumes::Registry;

/// The delay between a change and the check. It lets simultaneous changes share one check, and lets a `live` volume
/// install its new snapshot first.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long a check waits for the first reads of the objects that it has just started to follow.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to keep checking a pod after a change of an object in one of its built-in volumes. Kubelet takes up to a
/// minute or two to update such a volume, and sends no notification when it does.
const KUBELETS_DELAY: Duration = Duration::from_secs(180);

pub struct Reporter {
    context: Arc<Context>,
    registry: Arc<Mutex<Registry>>,
    pacer: Arc<Pacer>,
    namespace: String,
    followed: Followed,
    /// The namespace's running pods, by UID.
    pods: BTreeMap<String, Tracked>,
}

impl Reporter {
    pub fn new(context: Arc<Context>, registry: Arc<Mutex<Registry>>, pacer: Arc<Pacer>, namespace: &str) -> Self {
        Self {
            context,
            registry,
            pacer,
            namespace: namespace.to_owned(),
            followed: Followed::default(),
            pods: [].into(),
        }
    }

    pub async fn run(mut self, mut labels: watch::Receiver<Labels>) {
        let mut changes = self.context.cluster.pods.changes();
        loop {
            changes.mark_unchanged();
            let label = labels.borrow_and_update().as_ref().and_then(|labels| labels.get(&self.namespace).copied());
            self.note_pods(label);
            // The futures are boxed so that an idle namespace does not hold the memory that they need.
            Box::pin(self.note_objects(&[])).await;
            Box::pin(self.judge()).await;
            tokio::select! {
                _ = changes.changed() => {}
                _ = labels.changed() => {}
                () = self.followed.changed() => {}
                Some(()) = at(self.pods.values().filter_map(|pod| pod.due).min()) => {}
            }
            sleep(DEBOUNCE).await;
        }
    }

    /// Updates the tracked pods from the pod mirror. `label` is the namespace's label `downward.csi/on-change`.
    fn note_pods(&mut self, label: Option<OnChange>) {
        let mut earlier = std::mem::take(&mut self.pods);
        let is_running = |pod: &Arc<PodFacts>| pod.has_run && !pod.is_finished && !pod.deleting;
        for facts in
            self.context.cluster.pods.all().into_iter().filter(|it| it.namespace == self.namespace && is_running(it))
        {
            let uid = facts.source.version.uid.clone();
            let mut pod = earlier.remove(&uid).unwrap_or_else(|| Tracked::new(facts.clone(), &self.context));
            let is_labelled = OnChange::decide(facts.on_change, label) != OnChange::None;
            if !pod.is_labelled || what_matters(&pod.facts) != what_matters(&facts) {
                pod.judge_now();
            }
            (pod.facts, pod.is_labelled) = (facts, is_labelled);
            if !is_labelled {
                (pod.due, pod.objects) = Default::default();
                pod.want(None, &self.context, &self.pacer);
            }
            self.pods.insert(uid, pod);
        }
    }

    /// Takes the latest state of the followed objects, and returns those that have been written. `judging` has the UIDs
    /// of the pods that are about to be checked. Any other pod becomes due for a check if a write may have changed the
    /// data that it uses.
    async fn note_objects(&mut self, judging: &[String]) -> BTreeSet<Key> {
        let used: BTreeSet<_> = self.pods.values().flat_map(|pod| &pod.objects).collect();
        self.followed.retain(|key| used.contains(key));
        let latest = self.followed.refresh();
        let is_affected = |uid, pod: &Tracked| judging.contains(uid) || !pod.objects.is_disjoint(&latest.written);
        let affected = self.pods.iter().filter(|(uid, pod)| is_affected(uid, pod)).map(|(uid, _)| uid.clone());
        let affected: Vec<_> = affected.collect();
        if affected.is_empty() {
            return latest.written;
        }
        let volumes = Volume::all(&self.context, &self.registry);
        for uid in affected {
            let Some(mut pod) = self.pods.remove(&uid) else { continue };
            let own: Vec<_> = volumes.iter().filter(|volume| volume.target.pod_uid() == uid).cloned().collect();
            let (before, is_covered) = (pod.present_revisions(), used::covers(&pod.facts, &own));
            self.note_revisions(&mut pod, own, &latest).await;
            if !judging.contains(&uid) && (!is_covered || pod.present_revisions() != before) {
                pod.note_change();
            }
            self.pods.insert(uid, pod);
        }
        latest.written
    }

    /// Updates one pod's revisions from the latest state of its objects. `own` are the pod's volumes.
    async fn note_revisions(&self, pod: &mut Tracked, own: Vec<Volume>, latest: &Latest) {
        pod.opted_out = self.followed.opted_out(&pod.objects);
        // An object can be read both as the node and with the pod's token. The node's key sorts first, so iterating in
        // reverse gives it precedence.
        let read = pod.objects.iter().rev().filter_map(|key| Some((key.0.clone(), latest.objects.get(key)?.clone())));
        let read: BTreeMap<_, _> = read.collect();
        let objects: Objects = read.iter().filter_map(|(name, it)| Some((name.clone(), it.clone()?))).collect();
        let facts = pod.facts.clone();
        let mut digests =
            self.context.threads.run(&self.namespace, move || used::digests(&facts, &own, &objects)).await;
        for (name, object) in &read {
            let Some(object) = object else {
                pod.revisions.note_deletion(name, pod.report().as_ref());
                continue;
            };
            let digests = digests.remove(name).unwrap_or_default();
            if !pod.revisions.has(name) {
                // If another pod already uses the same data, report the same version as that pod does.
                let others = self.pods.values().filter_map(|other| other.revisions.used(name));
                if let Some(same) = others.filter(|used| used.digests == digests).max_by_key(|used| used.since) {
                    pod.revisions.adopt(name, same.clone());
                }
            }
            pod.revisions.note_version(name, object.version.resource_version.parse().unwrap_or(0), digests);
        }
    }

    /// Checks the pods that are due, and updates their conditions:
    ///
    /// 1. Follow their objects, so that any change after this check triggers another check.
    /// 2. Ask `holders` which containers have old values.
    /// 3. For each pod that is behind, find out whether a replacement pod would start.
    /// 4. Set each pod's condition, and the time of its next check.
    async fn judge(&mut self) {
        let is_due = |pod: &Tracked| pod.due.is_some_and(|due| due <= Instant::now());
        let due: Vec<_> = self.pods.iter().filter(|(_, pod)| is_due(pod)).map(|(uid, _)| uid.clone()).collect();
        if due.is_empty() {
            return;
        }
        // Step 1: follow the objects.
        let volumes = Volume::all(&self.context, &self.registry);
        for (uid, pod) in self.pods.iter_mut().filter(|(uid, _)| due.contains(uid)) {
            let own: Vec<_> = volumes.iter().filter(|volume| volume.target.pod_uid() == uid).collect();
            pod.objects = self.followed.add(&self.context, &pod.facts, &own);
        }
        drop(timeout(FIRST_READ_TIMEOUT, self.followed.first_answers()).await);
        self.note_objects(&due).await;
        // Step 2: get the findings.
        let keys: BTreeSet<_> = due.iter().flat_map(|uid| &self.pods[uid].objects).collect();
        let mut question = Question {
            namespace: Some(self.namespace.clone()),
            pods: due.clone(),
            versions: keys.iter().filter_map(|key| self.followed.seen(&self.namespace, key)).collect(),
            ..Question::default()
        };
        let found = query::findings(&self.context, &self.registry, &question).await;
        let (findings, gap) = found.as_ref().map_or((&[][..], None), |(findings, gap)| (findings, *gap));
        let summaries = self.pods.iter_mut().filter(|(uid, _)| due.contains(uid)).map(|(uid, pod)| {
            let revisions = pod.present_revisions();
            (uid.clone(), pod.summarize(findings, &revisions), revisions)
        });
        let summaries: Vec<_> = summaries.collect();
        // Step 3: check whether new pods would start.
        let behind = summaries.iter().filter(|(_, summary, _)| summary.behind.is_some());
        question.successors = behind.map(|(uid, ..)| uid.clone()).collect();
        let successors = query::successors(&self.context, &self.registry, &question).await;
        let obstacles: HashMap<_, _> = successors.into_iter().map(|it| (it.pod, it.obstacle)).collect();
        // Step 4: set the conditions and schedule the next checks.
        self.pods.iter_mut().filter(|(uid, _)| due.contains(uid)).for_each(|(_, pod)| pod.due = None);
        let changed_meanwhile = self.note_objects(&[]).await;
        for (uid, summary, revisions) in summaries {
            let Some(pod) = self.pods.get_mut(&uid) else { continue };
            // The check may have read a value that has since been overwritten, so any write during it needs another check.
            let was_written = !pod.objects.is_disjoint(&changed_meanwhile);
            if was_written {
                pod.note_change();
            }
            // If an object was missing in step 2 and has been created since, step 3 may have found no obstacle. The report
            // would then tell the controller to roll out the deletion.
            let is_deleted = |(name, _): &Key| revisions.get(name) == Some(&Revision::Deleted);
            let was_recreated = pod.objects.intersection(&changed_meanwhile).any(is_deleted);
            if was_recreated || pod.note_overtaking(&revisions) {
                pod.judge_now();
                continue;
            }
            let unjudged = gap.filter(|_| !pod.facts.uses.objects().is_empty()).map(|gap| gap.to_string());
            let is_judged = found.is_some() && unjudged.is_none();
            let (is_current, mut is_final) = (is_judged && summary.is_current(), is_judged && summary.is_final());
            match (summary.behind, obstacles.get(&uid)) {
                (Some(report), Some(None)) => pod.want(Some(report), &self.context, &self.pacer),
                (Some(report), Some(Some(obstacle))) => {
                    let cause = format!("new pods would not start: {obstacle}");
                    pod.want(Some(Report { lag: Lag::Blocked, cause, ..report }), &self.context, &self.pacer);
                    is_final = false;
                }
                (Some(_), None) => is_final = false,
                // The controller uses the versions in this report to detect a revert, so they must be the versions that
                // were checked.
                (None, _) if is_current && !was_written => {
                    pod.want(caught_up(pod.report_without_ignored().as_ref(), &revisions), &self.context, &self.pacer);
                }
                (None, _) => {}
            }
            // Even if the report is otherwise unchanged, remove ignored objects from it, and lower any version that a
            // restore of etcd has undone.
            pod.want(pod.report_without_ignored(), &self.context, &self.pacer);
            pod.store_revisions(&self.context).await;
            pod.note_doubt(unjudged.or(summary.doubt.map(|doubt| doubt.to_string())), &self.context);
            let awaits_kubelet = pod.changed_at.is_some_and(|time| time.elapsed() < KUBELETS_DELAY)
                && pod.facts.uses.volumes.values().any(|it| it.sources.objects().any(|it| revisions.contains_key(it)));
            if pod.due.is_none() && (!is_final || awaits_kubelet) {
                pod.due = Some(Instant::now() + pod.backoff.next(POLL));
            }
        }
    }
}
