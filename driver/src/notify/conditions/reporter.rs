//! The task that judges the labelled pods of one namespace, whenever they or their objects change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::change::{Lag, OnChange, Report};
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

/// Lets changes that come together share one check, and a `live` volume take its snapshot first.
const GATHERING: Duration = Duration::from_millis(50);
const FIRST_READS: Duration = Duration::from_secs(5);
/// Kubelet writes a built-in volume up to a minute or two after a change, with no word to anyone.
const KUBELETS_DELAY: Duration = Duration::from_secs(180);

pub struct Reporter {
    context: Arc<Context>,
    registry: Arc<Mutex<Registry>>,
    pacer: Arc<Pacer>,
    namespace: String,
    followed: Followed,
    /// By UID.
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
            // Boxed, so that an idle namespace does not carry room for the work.
            Box::pin(self.note_objects(&[])).await;
            Box::pin(self.judge()).await;
            tokio::select! {
                _ = changes.changed() => {}
                _ = labels.changed() => {}
                () = self.followed.changed() => {}
                Some(()) = at(self.pods.values().filter_map(|pod| pod.due).min()) => {}
            }
            sleep(GATHERING).await;
        }
    }

    /// `label` is the namespace's.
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

    /// Takes the newest state of the objects, and returns those that have been written. `judging` has the UIDs of the
    /// pods that are about to be judged. Any other pod whose object has been written becomes due.
    async fn note_objects(&mut self, judging: &[String]) -> BTreeSet<Key> {
        let used: BTreeSet<_> = self.pods.values().flat_map(|pod| &pod.objects).collect();
        self.followed.retain(|key| used.contains(key));
        let latest = self.followed.refresh();
        let mut affected = judging.to_vec();
        for (uid, pod) in &mut self.pods {
            if !judging.contains(uid) && !pod.objects.is_disjoint(&latest.written) {
                pod.changed_at = Some(Instant::now());
                pod.judge_now();
                affected.push(uid.clone());
            }
        }
        if !affected.is_empty() {
            let volumes = Volume::all(&self.context, &self.registry);
            for uid in &affected {
                self.note_revisions(uid, &volumes, &latest).await;
            }
        }
        latest.written
    }

    /// Brings one pod's revisions up to date with its objects. `volumes` are those of the whole node.
    async fn note_revisions(&mut self, uid: &str, volumes: &[Volume], latest: &Latest) {
        let Some(mut pod) = self.pods.remove(uid) else { return };
        pod.opted_out = self.followed.opted_out(&pod.objects);
        // An object can be read both as the node and with the pod's token. The node's key sorts first, and wins.
        let read = pod.objects.iter().rev().filter_map(|key| Some((key.0.clone(), latest.objects.get(key)?.clone())));
        let read: BTreeMap<_, _> = read.collect();
        let objects: Objects = read.iter().filter_map(|(name, it)| Some((name.clone(), it.clone()?))).collect();
        let own: Vec<_> = volumes.iter().filter(|volume| volume.target.pod_uid() == uid).cloned().collect();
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
                // A pod that arrives later takes the version that another pod has for the same data.
                let others = self.pods.values().filter_map(|other| other.revisions.used(name));
                if let Some(same) = others.filter(|used| used.digests == digests).max_by_key(|used| used.since) {
                    pod.revisions.adopt(name, same.clone());
                }
            }
            pod.revisions.note_version(name, object.version.resource_version.parse().unwrap_or(0), digests);
        }
        self.pods.insert(uid.to_owned(), pod);
    }

    /// Judges the pods that are due:
    ///
    /// 1. Follow their objects, so that any change after this check prompts another.
    /// 2. Ask the judge.
    /// 3. For those that are behind, find out whether a new pod would start.
    /// 4. Set each one's condition, and the time of its next check.
    async fn judge(&mut self) {
        let is_due = |pod: &Tracked| pod.due.is_some_and(|due| due <= Instant::now());
        let due: Vec<_> = self.pods.iter().filter(|(_, pod)| is_due(pod)).map(|(uid, _)| uid.clone()).collect();
        if due.is_empty() {
            return;
        }
        // 1.
        let volumes = Volume::all(&self.context, &self.registry);
        for (uid, pod) in self.pods.iter_mut().filter(|(uid, _)| due.contains(uid)) {
            let own: Vec<_> = volumes.iter().filter(|volume| volume.target.pod_uid() == uid).collect();
            pod.objects = self.followed.add(&self.context, &pod.facts, &own);
        }
        drop(timeout(FIRST_READS, self.followed.first_answers()).await);
        self.note_objects(&due).await;
        // 2.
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
        // 3.
        let behind = summaries.iter().filter(|(_, summary, _)| summary.behind.is_some());
        question.successors = behind.map(|(uid, ..)| uid.clone()).collect();
        let successors = query::successors(&self.context, &self.registry, &question).await;
        let obstacles: HashMap<_, _> = successors.into_iter().map(|it| (it.pod, it.obstacle)).collect();
        // 4.
        self.pods.iter_mut().filter(|(uid, _)| due.contains(uid)).for_each(|(_, pod)| pod.due = None);
        let changed_meanwhile = self.note_objects(&[]).await;
        for (uid, summary, revisions) in summaries {
            let Some(pod) = self.pods.get_mut(&uid) else { continue };
            if pod.note_overtaking(&revisions) {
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
                // The controller tells a revert by the versions in this report, so they must be those that were judged.
                (None, _) if is_current && pod.objects.is_disjoint(&changed_meanwhile) => {
                    pod.want(caught_up(pod.report_without_ignored().as_ref(), &revisions), &self.context, &self.pacer);
                }
                (None, _) => {}
            }
            // A report that stays as it is must still not name an ignored object, or a version that a restore of etcd
            // has undone.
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
