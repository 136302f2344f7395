//! The controller's cache of the cluster, from which it builds the observed state of a namespace.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use downward_csi_api::{Api, Partial};
use downward_csi_model::change::settings::ON_CHANGE;
use downward_csi_model::change::{Change, OnChange, Report};
use downward_csi_model::pod::parser::PodStatus;
use downward_csi_model::pod::{self, Metadata};
use downward_csi_model::source::{ObjectName, Owner};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::from_str;
use tokio::sync::mpsc::UnboundedSender;

use super::mirror::{Mirror, News, Source};
use crate::kinds::{self, API_VERSION, KINDS, Kind};
use crate::plan::{Actor, MinReady, Pod, Spec, Workload, Workloads};
use crate::rotation::{Rotation, Status};

pub struct Cache {
    pods: Mirror<Arc<OwnedPod>>,
    replica_sets: Mirror<Arc<ReplicaSet>>,
    /// One mirror for each kind of workload, in the order of [`KINDS`].
    workloads: [Mirror<(Arc<Owner>, Arc<Spec>)>; KINDS.len()],
    pub rotations: Mirror<Arc<Rotation>>,
    /// The value of the on-change label, for each namespace that has it.
    labels: Mirror<OnChange>,
    down_nodes: Mirror<()>,
    /// True from the end of any list until [`Cache::take_relisted`] is called.
    is_relisted: AtomicBool,
    wake: UnboundedSender<String>,
}

#[derive(PartialEq)]
struct OwnedPod {
    pod: Arc<Pod>,
    /// The pod's controller, or else the pod itself.
    owner: Owner,
    label: Option<OnChange>,
    /// Set only if the owner is not of a built-in kind, and is rolled by eviction.
    spec: Option<Arc<Spec>>,
}

#[derive(PartialEq)]
struct ReplicaSet {
    uid: String,
    /// The workload that the ReplicaSet's pods belong to.
    workload: Owner,
    /// Set only if the workload is rolled by eviction and is not a Deployment. Its `replicas` are this ReplicaSet's.
    spec: Option<Spec>,
}

#[derive(Deserialize)]
struct WholeReplicaSet {
    metadata: Metadata,
    spec: ReplicaSetSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicaSetSpec {
    replicas: u32,
    template: pod::Pod,
}

#[derive(Deserialize)]
struct Node {
    status: PodStatus,
}

impl Cache {
    /// Creates an empty cache, which sends a namespace's name to `wake` whenever something in the namespace changes.
    pub fn new(wake: UnboundedSender<String>) -> Self {
        let (pods, replica_sets, workloads, rotations, labels, down_nodes, is_relisted) = Default::default();
        Self { pods, replica_sets, workloads, rotations, labels, down_nodes, is_relisted, wake }
    }

    pub fn wake(&self, namespace: &str) {
        // The receiver lasts as long as the watches do.
        drop(self.wake.send(namespace.to_owned()));
    }

    /// True if every watch is up. Otherwise the engine must not act, because it could miss its own earlier changes.
    pub fn is_current(&self) -> bool {
        let others = [self.pods.is_current(), self.replica_sets.is_current(), self.rotations.is_current()];
        let cluster_wide = [self.labels.is_current(), self.down_nodes.is_current()];
        self.workloads.iter().map(Mirror::is_current).chain(others).chain(cluster_wide).all(|is_current| is_current)
    }

    /// Returns true if a list has finished since the last call.
    pub fn take_relisted(&self) -> bool {
        self.is_relisted.swap(false, Ordering::Relaxed)
    }

    /// Runs the watches forever.
    pub async fn follow(&self, api: &Api) {
        let source = |api, resource| Source { api, resource, labels: None, fields: None, is_metadata_only: false };
        let tell = |news: News| match news {
            News::Object { namespace, .. } => self.wake(namespace),
            News::Listed => {
                self.is_relisted.store(true, Ordering::Relaxed);
                self.wake(super::HEARTBEAT);
            }
        };
        let of_namespace = |news: News| match news {
            News::Object { name, .. } => self.wake(name),
            News::Listed => tell(news),
        };
        let of_node = |news: News| match news {
            News::Object { .. } => self.rotations.namespaces().iter().for_each(|namespace| self.wake(namespace)),
            News::Listed => tell(news),
        };
        let pods = Source { fields: Some("status.phase!=Succeeded,status.phase!=Failed"), ..source("api/v1", "pods") };
        let namespaces = Source { labels: Some(ON_CHANGE), is_metadata_only: true, ..source("api/v1", "namespaces") };
        let workloads = self.workloads.iter().zip(&KINDS).map(|(mirror, kind)| {
            mirror.follow(api, source("apis/apps/v1", kind.resource), move |json| read_workload(kind, json), tell)
        });
        tokio::join!(
            self.pods.follow(api, pods, read_pod, tell),
            self.replica_sets.follow(api, source("apis/apps/v1", "replicasets"), read_replica_set, tell),
            join_all(workloads),
            self.rotations.follow(api, source("apis/downward.csi/v1alpha1", "rotations"), read_rotation, tell),
            self.labels.follow(
                api,
                namespaces,
                |json| Ok(OnChange::of_label(metadata(json)?.labels.get(ON_CHANGE))),
                of_namespace
            ),
            self.down_nodes.follow(api, source("api/v1", "nodes"), read_node, of_node),
        );
    }

    /// Every namespace that may have work.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let of_workloads = self.workloads.iter().flat_map(Mirror::namespaces);
        of_workloads.chain(self.pods.namespaces()).chain(self.rotations.namespaces()).collect()
    }

    /// A quick check that lets the controller skip the engine for most namespaces.
    pub fn may_have_work(&self, namespace: &str) -> bool {
        let of_namespace = self.labels.get("", namespace);
        let is_behind =
            |it: &Arc<OwnedPod>| it.pod.is_behind() && OnChange::decide(it.label, of_namespace) == OnChange::Roll;
        self.rotations.any(namespace, |_| true)
            || self.pods.any(namespace, is_behind)
            || self.workloads.iter().any(|it| it.any(namespace, |(_, spec)| spec.min_ready == MinReady::SetByEngine))
    }

    /// The namespace of the workload with this UID.
    pub fn namespace_of(&self, uid: &str) -> Option<String> {
        let has_it =
            |namespace: &String| self.workloads.iter().any(|it| it.any(namespace, |(owner, _)| owner.uid == uid));
        self.namespaces().into_iter().find(has_it)
    }

    /// Joins the namespace's pods to their workloads, by the UIDs in their owner references.
    pub fn observe(&self, namespace: &str) -> Workloads {
        let of_namespace = self.labels.get("", namespace);
        let new = |owner: &Owner, spec| Workload { owner: owner.clone(), spec, pods: Vec::new(), is_enabled: false };
        let built_in = self.workloads.iter().flat_map(|mirror| mirror.all(namespace));
        let mut by_uid =
            HashMap::<_, _>::from_iter(built_in.map(|(owner, spec)| (owner.uid.clone(), new(&owner, Some(spec)))));
        let replica_sets = self.replica_sets.all(namespace);
        for (workload, spec) in replica_sets.iter().filter_map(|it| Some((&it.workload, it.spec.as_ref()?))) {
            let mut spec = spec.clone();
            if let Some(other) = by_uid.get(&workload.uid).and_then(|it| it.spec.as_ref()) {
                spec.replicas = spec.replicas.saturating_add(other.replicas);
                spec.is_opted_out |= other.is_opted_out;
            }
            by_uid.insert(workload.uid.clone(), new(workload, Some(Arc::new(spec))));
        }
        let above: HashMap<_, _> = replica_sets.iter().map(|it| (&it.uid, &it.workload)).collect();

        for OwnedPod { pod, owner, label, spec } in self.pods.all(namespace).iter().map(|it| &**it) {
            // An owner that is not in the cache is about to arrive there, or is being deleted with its pods.
            let Some(owner) = (if is_replica_set(owner) { above.get(&owner.uid).copied() } else { Some(owner) }) else {
                continue;
            };
            let is_labelled = OnChange::decide(*label, of_namespace) == OnChange::Roll;
            if Kind::of(owner).is_none() && (spec.is_some() || (is_labelled && pod.is_behind())) {
                let workload = by_uid.entry(owner.uid.clone()).or_insert_with(|| new(owner, None));
                workload.spec = workload.spec.take().or_else(|| spec.clone());
            }
            if let Some(workload) = by_uid.get_mut(&owner.uid) {
                self.add_pod(workload, pod.clone(), is_labelled);
            }
        }
        // A workload can be without pods for a moment in the middle of its rollout.
        by_uid.values_mut().for_each(|workload| workload.is_enabled |= workload.pods.is_empty());
        by_uid.into_values().map(|workload| (kinds::name_of(&workload.owner), workload)).collect()
    }

    /// Adds a pod to its workload. Anything that the pod or the workload has opted out of is removed from the pod's
    /// report.
    fn add_pod(&self, workload: &mut Workload, mut pod: Arc<Pod>, is_labelled: bool) {
        if pod.node.as_ref().is_some_and(|node| self.down_nodes.get("", node).is_some()) {
            Arc::make_mut(&mut pod).is_node_down = true;
        }
        let spec = workload.spec.as_deref();
        let is_enabled = is_labelled && !spec.is_some_and(|spec| spec.is_opted_out);
        let is_left_out = |object: &ObjectName| !is_enabled || spec.is_some_and(|spec| spec.ignored.contains(object));
        if let Some(report) = pod.report.as_ref().filter(|report| report.change.objects().any(is_left_out)) {
            let change: Change = report.change.iter().filter(|(object, _)| !is_left_out(object)).cloned().collect();
            let report = (!change.is_empty()).then(|| Report { change, ..report.clone() });
            Arc::make_mut(&mut pod).report = report;
        }
        workload.is_enabled |= is_enabled;
        workload.pods.push(pod);
    }
}

fn is_replica_set(owner: &Owner) -> bool {
    owner.kind == "ReplicaSet" && owner.api_version == API_VERSION
}

fn metadata(json: &str) -> serde_json::Result<Metadata> {
    from_str::<Partial<Metadata>>(json).map(|object| object.metadata)
}

/// Parses a pod. A pod whose kind of owner cannot be rolled is kept only while it is behind.
fn read_pod(json: &str) -> serde_json::Result<Option<Arc<OwnedPod>>> {
    let whole: pod::Pod = from_str(json)?;
    let (owner, pod) = (kinds::pod::owner(&whole), Arc::new(kinds::pod::read(&whole, Actor::Controller)));
    let label = OnChange::of_label(whole.metadata.labels.get(ON_CHANGE));
    let spec = if is_replica_set(&owner) { None } else { kinds::evicted::read(&owner, &whole, None).map(Arc::new) };
    let matters = owner.api_version == API_VERSION || spec.is_some() || pod.is_behind();
    Ok(matters.then(|| Arc::new(OwnedPod { pod, owner, label, spec })))
}

fn read_replica_set(json: &str) -> serde_json::Result<Option<Arc<ReplicaSet>>> {
    let WholeReplicaSet { metadata, spec: ReplicaSetSpec { replicas, template } } = from_str(json)?;
    let workload = metadata.controller().cloned().unwrap_or_else(|| owner("ReplicaSet", &metadata));
    let spec = kinds::evicted::read(&workload, &template, Some(&metadata)).filter(|_| replicas > 0);
    let spec = spec.map(|spec| Spec { replicas, is_size_unknown: false, ..spec });
    Ok(Some(Arc::new(ReplicaSet { uid: metadata.uid, workload, spec })))
}

fn read_workload(kind: &Kind, json: &str) -> serde_json::Result<Option<(Arc<Owner>, Arc<Spec>)>> {
    Ok(Some((Arc::new(owner(kind.name, &metadata(json)?)), Arc::new((kind.read)(json, Actor::Controller)?))))
}

/// Parses a Rotation. If its status cannot be read, it is kept with an empty record, which stops rollouts in its
/// namespace until the status is fixed.
fn read_rotation(json: &str) -> serde_json::Result<Option<Arc<Rotation>>> {
    let unreadable = |_| {
        let metadata = from_str::<Partial<_>>(json)?.metadata;
        Ok(Rotation { metadata, status: Some(Status::default()), ..Rotation::default() })
    };
    from_str(json).or_else(unreadable).map(|rotation| Some(Arc::new(rotation)))
}

/// Parses a node, and keeps it only if it is down. A node's conditions have the same format as a pod's.
fn read_node(json: &str) -> serde_json::Result<Option<()>> {
    let conditions = from_str::<Node>(json)?.status.conditions;
    Ok((!conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True")).then_some(()))
}

fn owner(kind: &str, metadata: &Metadata) -> Owner {
    Owner {
        api_version: API_VERSION.to_owned(),
        kind: kind.to_owned(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
    }
}
