//! Reads the workloads that have a row in a survey, with the permissions of the command's user.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use downward_csi_api::{Api, Partial, Permission, collection};
use downward_csi_model::change::Report;
use downward_csi_model::pod::{Metadata, Pod};
use downward_csi_model::source::Owner;
use downward_csi_rollout::kinds::{self, Kind, evicted};
use downward_csi_rollout::plan::{self, Actor, Ledger, Spec, Workload, Workloads};
use kube::api::GetParams;
use serde_json::value::RawValue;

use crate::survey::{Survey, workload_of};

/// The workloads that a run of `restart` has read, by their names.
#[derive(Default)]
pub struct Specs(HashMap<String, (Owner, Arc<Spec>)>);

impl Specs {
    /// Reads these workloads from the API server again, and forgets any that has been deleted.
    pub async fn read(&mut self, api: &Api, namespace: &str, owners: Vec<Owner>) -> anyhow::Result<()> {
        for (kind, owner) in owners.into_iter().filter_map(|owner| Some((Kind::of(&owner)?, owner))) {
            let request = collection("apis/apps/v1", namespace, kind.resource).get(&owner.name, &GetParams::default());
            let needs = Permission::new("get,patch", &format!("{}.apps", kind.resource), namespace);
            let (found, name): (Option<Box<RawValue>>, _) = (api.send(request, &needs).await?, kinds::name_of(&owner));
            let uid = |json: &RawValue| serde_json::from_str::<Partial<Metadata>>(json.get()).map(|it| it.metadata.uid);
            let Some(json) = found.filter(|json| uid(json).is_ok_and(|uid| uid == owner.uid)) else {
                self.0.remove(&name);
                continue;
            };
            // The parser's own message is dropped, because it can quote a value.
            let spec = (kind.read)(json.get(), Actor::Restart).ok().with_context(|| format!("cannot read {name}"))?;
            // The minimum interval applies only to automatic rollouts, and a person has asked for this one.
            self.0.insert(name, (owner, Arc::new(Spec { min_interval: Duration::ZERO, ..spec })));
        }
        Ok(())
    }

    /// Builds the observed state for the rollout engine. `reports` has a report for each pod that is behind, by the
    /// pod's UID.
    pub fn observe(&self, survey: &Survey, reports: &HashMap<String, Report>, ledger: &Ledger) -> Workloads {
        let workload =
            |owner: &Owner, spec| Workload { owner: owner.clone(), spec, pods: Vec::new(), is_enabled: true };
        let known = self.0.iter().map(|(name, (owner, spec))| (name.clone(), workload(owner, Some(spec.clone()))));
        let mut workloads = Workloads::from_iter(known);
        for pod in survey.pods.iter().filter(|pod| !pod.is_finished()) {
            let (owner, report) = (workload_of(pod, &survey.replica_sets), reports.get(&pod.metadata.uid).cloned());
            let name = kinds::name_of(&owner);
            let spec =
                evicted::read(&owner, pod, None).map(|spec| Arc::new(Spec { min_interval: Duration::ZERO, ..spec }));
            if Kind::of(&owner).is_none() && (report.is_some() || spec.is_some()) {
                let workload = workloads.entry(name.clone()).or_insert_with(|| workload(&owner, None));
                workload.spec = workload.spec.take().or(spec);
            }
            if let Some(workload) = workloads.get_mut(&name).filter(|workload| workload.owner.uid == owner.uid) {
                workload.pods.push(Arc::new(plan::Pod { report, ..kinds::pod::read(pod, Actor::Restart) }));
            }
        }
        evicted::count_replicas(&mut workloads, ledger);
        workloads
    }
}

/// Returns the distinct workloads of the pods that `is_wanted` selects.
pub fn owners(survey: &Survey, is_wanted: impl Fn(&Pod) -> bool) -> Vec<Owner> {
    let mut seen = BTreeSet::new();
    let all = survey.pods.iter().filter(|pod| is_wanted(pod)).map(|pod| workload_of(pod, &survey.replica_sets));
    all.filter(|owner| seen.insert(owner.uid.clone())).collect()
}
