//! Chooses the requests that replace a workload's pods: first one pod for the trial, and then the rest.

use std::time::Duration;

use downward_csi_model::change::Change;
use jiff::Timestamp;

use super::clock::Clock;
use super::evidence::proof_length;
use super::observed::{MinReady, Pod};
use super::output::{Edit, Request};
use super::planner::Target;
use super::rollout::Rollout;
use super::settings::{Actor, Settings};

/// The approximate maximum length of the list of versions in the annotation, which is copied to every pod.
const MAX_ANNOTATION: usize = 1024;

/// How a trial begins, from the safest way to the least safe. Workloads are rolled in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Method {
    /// Kubernetes starts a new pod, and keeps the old ones until the new one has passed.
    Surge,
    /// One of several pods is evicted.
    Evict,
    /// The only pod is replaced.
    Replace,
    /// The workload is unhealthy already, so its trial can show little.
    Unhealthy,
}

/// The request that begins a trial.
pub(super) struct Start {
    pub request: Request,
    /// True if the request takes a healthy pod away.
    pub takes_pod: bool,
}

/// The state that is left from a workload's earlier trial, which did not pass.
#[derive(Default)]
pub(super) struct Earlier<'a> {
    /// The earlier trial's pods that must be replaced.
    pub pods: Vec<&'a Pod>,
    /// True if no other healthy pod may be taken away.
    pub must_spare_others: bool,
}

impl Method {
    pub fn of(target: Target, settings: &Settings) -> Self {
        match target.workload.is_healthy() {
            false => Self::Unhealthy,
            true if min_ready_for_surge(target, settings).is_some() => Self::Surge,
            true if target.workload.live().count() > 1 => Self::Evict,
            true => Self::Replace,
        }
    }
}

/// How to set `minReadySeconds` for a trial that takes no pod away. `None` if the workload cannot have such a trial.
pub(super) fn min_ready_for_surge(Target { spec, .. }: Target, settings: &Settings) -> Option<Edit<u64>> {
    match spec.min_ready {
        _ if spec.max_unavailable > 0 => None,
        MinReady::Owned(own) => (own >= settings.trial_length(spec)).then_some(Edit::Keep),
        MinReady::Unset | MinReady::SetByEngine => Some(Edit::Set(settings.min_ready(spec).as_secs())),
    }
}

/// Chooses the request that begins a trial. The error explains why the workload cannot have a trial now.
pub(super) fn first(
    target: Target,
    change: &Change,
    earlier: &Earlier,
    settings: &Settings,
    clock: &Clock,
) -> Result<Start, String> {
    let Target { workload, spec, .. } = target;
    let annotate = |min_ready_seconds| {
        let annotation = Edit::Set(annotation(target, change, settings, clock.now));
        Request::Patch { annotation, min_ready_seconds }
    };
    let is_earlier = |pod: &Pod| earlier.pods.iter().any(|other| other.uid == pod.uid);
    let is_broken = |pod: &Pod| match is_earlier(pod) {
        true => !pod.is_node_down && (pod.crash.is_some() || !pod.is_ready()),
        false => pod.is_behind() && pod.is_crash_looping(),
    };
    let broken = lowest(workload.live().filter(|pod| is_broken(pod)));
    // A new template makes a Deployment remove an earlier trial's pods, even if they are serving in place of old pods
    // that have failed.
    let others_ready = workload.live().filter(|pod| pod.is_ready() && !is_earlier(pod)).count() as u32;
    let needs_earlier_pod = target.name.starts_with("deployment/")
        && others_ready < spec.replicas
        && earlier.pods.iter().any(|pod| pod.is_ready() && !is_broken(pod));
    if let Some(min_ready_seconds) = min_ready_for_surge(target, settings)
        && !(needs_earlier_pod && broken.is_some())
    {
        return Ok(Start { request: annotate(min_ready_seconds), takes_pod: false });
    }

    // A pod that is broken already is the cheapest trial.
    let is_down = |pod: &Pod| pod.unready_since.is_some_and(|since| clock.has_passed(since, settings.stuck_after()));
    let count = workload.live().count();
    if spec.replaces_unready_pods && count > 0 && workload.live().all(|pod| is_broken(pod) || is_down(pod)) {
        return Ok(Start { request: annotate(Edit::Keep), takes_pod: false });
    }
    if let Some(pod) = broken {
        return Ok(Start { request: removal(pod), takes_pod: false });
    }
    // `restart` keeps no state between runs, so it has no record of a trial pod that its last run left running but
    // never ready.
    let is_left_over = |pod: &&Pod| pod.is_behind() && pod.is_running() && is_down(pod);
    if settings.actor == Actor::Restart
        && spec.replaces_unready_pods
        && let Some(Pod { name, uid, .. }) = workload.live().find(is_left_over)
    {
        return Ok(Start { request: Request::Evict { pod: name.clone(), uid: uid.clone() }, takes_pod: false });
    }

    let may_go = |pod: &&Pod| pod.is_ready() && (is_earlier(pod) || (pod.is_behind() && !earlier.must_spare_others));
    let Some(pod) = workload.live().filter(may_go).max_by_key(|pod| (is_earlier(pod), ordinal(pod))) else {
        return Err(workload.trouble());
    };
    let unavailable = spec.replicas.saturating_sub(workload.ready_count());
    // If a pod with the newest value cannot become ready, neither could the replacement.
    // After a failure, a pod that has restarted may be ready only between two crashes.
    let is_steady = |pod: &Pod| {
        let needed = proof_length(settings.trial_length(spec), pod.last_run);
        let is_suspect = earlier.must_spare_others && pod.restarts > 0;
        pod.ready_since.is_some_and(|since| !is_suspect || clock.has_passed(since, needed))
    };
    let has_failing_new_pod = workload.live().any(|pod| pod.is_running() && !pod.is_behind() && !is_steady(pod));
    if unavailable >= spec.max_unavailable.max(1) || has_failing_new_pod {
        return Err(workload.trouble());
    }
    let request =
        if count == 1 && spec.replicas == 1 && !spec.is_by_eviction { annotate(Edit::Keep) } else { removal(pod) };
    Ok(Start { request, takes_pod: true })
}

/// The request that lets Kubernetes replace the other pods after a trial. `None` if it needs none.
pub(super) fn rest(target: Target, rollout: &Rollout, settings: &Settings, now: Timestamp) -> Option<Request> {
    let Target { workload, spec, .. } = target;
    let needs_template =
        !spec.is_by_eviction && rollout.live(workload).any(|pod| pod.is_behind() && pod.annotation == spec.annotation);
    let annotation = match needs_template {
        true => Edit::Set(annotation(target, &rollout.change, settings, now)),
        false => Edit::Keep,
    };
    let min_ready_seconds = if spec.min_ready == MinReady::SetByEngine { Edit::Remove } else { Edit::Keep };
    (needs_template || min_ready_seconds != Edit::Keep).then_some(Request::Patch { annotation, min_ready_seconds })
}

/// Returns the request that removes a pod. A pod that is unready and behind is deleted rather than evicted, because a
/// PodDisruptionBudget can refuse to evict even an unready pod.
pub(super) fn removal(pod: &Pod) -> Request {
    let (name, uid) = (pod.name.clone(), pod.uid.clone());
    match pod.is_behind() && pod.ready_since.is_none() {
        true => Request::Delete { pod: name, uid },
        false => Request::Evict { pod: name, uid },
    }
}

/// Returns the pod with the lowest ordinal. A StatefulSet creates no pod with a higher ordinal while that pod is
/// unready.
pub(super) fn lowest<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<&'a Pod> {
    pods.min_by_key(|pod| ordinal(pod))
}

/// Returns a key that sorts the pods of a StatefulSet by their ordinals.
pub(super) fn ordinal(pod: &Pod) -> (usize, &str) {
    (pod.name.len(), &pod.name)
}

/// A value for the pod template's annotation that no pod has yet.
fn annotation(target: Target, change: &Change, settings: &Settings, now: Timestamp) -> String {
    if settings.actor == Actor::Restart {
        return now.to_string();
    }
    let mut text = change.to_string();
    let cut = text.match_indices(", ").map(|(at, _)| at).find(|at| *at >= MAX_ANNOTATION);
    text.truncate(cut.unwrap_or(text.len()));
    let is_taken = |annotation: &Option<String>| annotation.as_ref() == Some(&text);
    if cut.is_some()
        || is_taken(&target.spec.annotation)
        || target.workload.pods.iter().any(|it| is_taken(&it.annotation))
    {
        text = format!("{text}, at {now:.0}");
    }
    text
}

/// After this many consecutive rollouts of a workload, each further rollout is delayed.
pub(super) const MAX_STREAK: u32 = 5;

/// The delay before the next rollout of a workload that has had `streak` consecutive rollouts. It doubles each time, up
/// to an hour.
pub(super) fn pause(streak: u32) -> Duration {
    let seconds = streak.checked_sub(MAX_STREAK).map_or(0, |doublings| 10u64 << doublings.min(9));
    Duration::from_secs(seconds.min(3600))
}
