//! Workloads whose pods are evicted one at a time, because the engine cannot change their templates. These are Argo
//! Rollouts, and any other controller whose pods have the annotation `downward.csi/replace-by: eviction`.
//!
//! The engine never reads such a workload. Everything that it knows comes from the pods and their ReplicaSets.

use std::sync::Arc;

use downward_csi_model::pod::{Metadata, Pod};
use downward_csi_model::source::Owner;

use super::{Kind, common};
use crate::plan::{Ledger, Spec, Workload, Workloads};

/// Builds a workload's spec from one of its pods or its pod template. Returns `None` unless the workload is of a custom
/// kind that is rolled by eviction. The number of replicas is left unknown.
///
/// Argo copies a Rollout's annotations to its newest ReplicaSet, so the ReplicaSet's annotations count as the
/// workload's own.
pub fn read(workload: &Owner, pod: &Pod, replica_set: Option<&Metadata>) -> Option<Spec> {
    let own = |key: &str| replica_set?.annotation(key);
    let group = workload.api_version.split_once('/').map_or("", |(group, _)| group);
    let is_rolled = match (group, &*workload.kind) {
        // Argo's own command for a restart evicts the pods too.
        ("argoproj.io", "Rollout") => true,
        // Nothing would bring a bare pod back, and a Job would count the eviction as a failure.
        ("", "Pod") | ("batch", "Job") => false,
        _ => Kind::of(workload).is_none() && common::asks_for_eviction(|key| pod.metadata.annotation(key)),
    };
    is_rolled
        .then(|| Spec { is_by_eviction: true, is_size_unknown: true, ..common::of_template(pod, own) }.with_eviction())
}

/// Estimates `replicas` for each workload whose size is unknown. The estimate is the current number of pods, or the
/// number of ready pods when its rollout began, whichever is higher. A workload that is being rolled is kept in
/// `workloads` even while its only pod is gone.
pub fn count_replicas(workloads: &mut Workloads, ledger: &Ledger) {
    for (name, rollout) in ledger.rollouts.iter().filter(|(_, rollout)| rollout.is_size_unknown) {
        let spec =
            Some(Arc::new(Spec { is_by_eviction: true, is_size_unknown: true, ..Spec::default() }.with_eviction()));
        workloads.entry(name.clone()).or_insert(Workload {
            owner: rollout.owner.clone(),
            spec,
            pods: Vec::new(),
            is_enabled: true,
        });
    }
    for (name, workload) in workloads {
        let (live, before) =
            (workload.live().count() as u32, ledger.rollouts.get(name).map_or(0, |it| it.before.ready));
        if let Some(spec) = workload.spec.as_mut().filter(|spec| spec.is_size_unknown) {
            Arc::make_mut(spec).replicas = live.max(before);
        }
    }
}
