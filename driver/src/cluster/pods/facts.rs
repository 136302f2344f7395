//! The fields that the driver keeps from each pod.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use downward_csi_model::call::PodIdentity;
use downward_csi_model::change::{OnChange, Report, settings};
use downward_csi_model::pod::parser::{Pod, Role};
use downward_csi_model::pod::{self, Uses};
use downward_csi_model::source::{self, MountPoint, PodDetails, SubPath};
use downward_csi_model::spec::{ENV_ANNOTATION_PREFIX, EmptyDirs, PodVolumes, is_own_volume};
use downward_csi_model::syntax::paths;
use tokio::time::Instant;

use super::nesting::{self, Nesting};
use super::readers::Reader;
use super::status::ContainerStatus;
use crate::budget::{Budget, Charge, Holder};

/// The reason in a container's status when kubelet cannot create a `subPath`, for example in a read-only volume.
const NO_SUB_PATH: &str = "CreateContainerConfigError";
/// The approximate memory that a label or an annotation needs in addition to its key and value.
const DETAIL_OVERHEAD: usize = 160;
/// The bytes of a pod's labels and annotations that the charge for each volume already covers.
const USUAL_DETAILS: usize = 4 << 10;
/// The maximum number of invalid annotations that are reported for a pod, which keeps the Event readable.
const MAX_FAULTS: usize = 4;

pub struct PodFacts {
    pub source: source::Pod,
    /// The pod's labels, annotations and other details. This field, `volumes` and `empty_dirs` are empty if the pod has
    /// finished or has no volume of this driver.
    pub details: PodDetails,
    pub volumes: Arc<PodVolumes>,
    pub empty_dirs: Arc<EmptyDirs>,
    pub uses: Uses,
    /// The pod's invalid annotations about signals and reloading, each as its key and an error message.
    pub faults: Vec<(String, String)>,
    /// Whether the pod has `env.downward.csi/` annotations that had no effect. The mirror leaves this false for the
    /// pods in its first list, so that a restarted driver does not repeat the warning.
    pub has_ignored_variables: bool,
    /// The pod's own label `downward.csi/on-change`.
    pub on_change: Option<OnChange>,
    /// The objects whose changes must not be reported for this pod.
    pub ignored: settings::Ignored,
    /// The contents of the pod's condition `downward.csi/Current`.
    pub report: Option<Report>,
    pub namespace: String,
    pub service_account: String,
    pub deleting: bool,
    /// Whether the pod's phase is `Succeeded` or `Failed`, which means that no container will start again.
    pub is_finished: bool,
    pub is_unready: bool,
    /// Whether any container has ever started.
    pub has_run: bool,
    pub has_runtime_class: bool,
    /// When the driver first saw the pod, which is after its creation.
    pub first_seen: Instant,
    /// When the driver first saw the pod's current owner references. A read of an owner that started after this time is
    /// recent enough for this pod.
    pub references_seen: Instant,
    uses_driver: bool,
    mounts: Vec<Mount>,
    readers: Vec<Reader>,
    mount_points: Arc<MountPoints>,
    _charge: Option<Charge>,
}

/// The mount points that each volume needs, by volume name. They are slow to compute for a pod with thousands of
/// mounts, and must not delay the watch that all pods share. So they are computed lazily by the first render, which
/// runs in the namespace's own queue.
type MountPoints =
    LazyLock<HashMap<String, Vec<MountPoint>>, Box<dyn FnOnce() -> HashMap<String, Vec<MountPoint>> + Send>>;

/// One container's use of one of this driver's volumes.
pub struct Mount {
    pub volume: String,
    pub container: String,
    pub sub_path: bool,
    /// The mount's `mountPath`, as an absolute path.
    pub path: PathBuf,
    pub status: ContainerStatus,
    is_live: bool,
    run_as_user: Option<u32>,
    ephemeral: bool,
    /// The `subPath`, if it is a valid path within the volume.
    part: Option<SubPath>,
}

impl Mount {
    /// The `subPath`. `None` for a mount of the whole volume, and for a `subPathExpr`.
    pub fn plain_sub_path(&self) -> Option<&str> {
        self.part.as_ref().map(|part| part.path.as_str())
    }
}

impl PodFacts {
    /// Extracts the facts from `pod`. `previous` has the facts from an earlier version of the same pod, if there was
    /// one.
    pub fn new(pod: &Pod, previous: Option<&Self>, budget: &Arc<Budget>) -> Self {
        let Pod { metadata, spec, status } = pod;
        let uses_driver = !pod.is_finished() && spec.volumes.iter().any(is_own_volume);
        // A pod's volumes never change, and neither do the mounts of its init containers and regular containers.
        let (volumes, empty_dirs, mount_points) = match previous.filter(|it| it.uses_driver == uses_driver) {
            Some(it) => (it.volumes.clone(), it.empty_dirs.clone(), it.mount_points.clone()),
            None if uses_driver => read_volumes(pod),
            None => read_volumes(&Pod::default()),
        };
        let (mounts, readers) = read_containers(pod, &volumes, &empty_dirs);
        let faults = pod::reload::faults(pod, &volumes).map(|(key, message)| (key.to_owned(), message));
        let faults = faults.take(MAX_FAULTS).collect();
        let asks_for_variables = || metadata.annotations.keys().any(|key| key.starts_with(ENV_ANNOTATION_PREFIX));
        let unchanged = previous.filter(|previous| previous.source.owner_references == metadata.owner_references);
        let details = if uses_driver { pod.details() } else { PodDetails::default() };
        Self {
            _charge: charge_for(&details, &metadata.namespace, budget),
            details,
            is_finished: pod.is_finished(),
            is_unready: status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "False"),
            has_run: pod.statuses().values().any(|it| it.id().is_some() || it.last_state.terminated.is_some()),
            uses: Uses::of(pod),
            faults,
            on_change: OnChange::of_label(metadata.labels.get(settings::ON_CHANGE)),
            ignored: settings::Ignored::of_annotation(metadata.annotation(settings::IGNORE)),
            report: Report::of(pod),
            has_ignored_variables: previous
                .map_or_else(|| !empty_dirs.has_variables() && asks_for_variables(), |it| it.has_ignored_variables),
            volumes,
            empty_dirs,
            readers,
            uses_driver,
            first_seen: previous.map_or_else(Instant::now, |previous| previous.first_seen),
            references_seen: unchanged.map_or_else(Instant::now, |previous| previous.references_seen),
            source: source::Pod {
                version: metadata.version(),
                name: metadata.name.clone(),
                owner_references: metadata.owner_references.clone(),
            },
            namespace: metadata.namespace.clone(),
            mount_points,
            service_account: spec.service_account_name.clone(),
            has_runtime_class: spec.runtime_class_name.is_some(),
            deleting: metadata.deletion_timestamp.is_some(),
            mounts,
        }
    }

    pub fn mounts(&self, volume: &str) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(move |mount| mount.volume == volume)
    }

    /// Returns this driver's volumes that some container mounts. Kubelet sets up only these volumes.
    pub fn mounted_volumes(&self) -> BTreeSet<&str> {
        self.mounts.iter().map(|mount| mount.volume.as_str()).collect()
    }

    /// The containers that take variables from `volume`.
    pub fn readers(&self, volume: &str) -> impl Iterator<Item = &Reader> {
        self.readers.iter().filter(move |reader| reader.volume == volume)
    }

    pub fn identity(&self) -> PodIdentity {
        PodIdentity {
            namespace: self.namespace.clone(),
            name: self.source.name.clone(),
            uid: self.source.version.uid.clone(),
            service_account: self.service_account.clone(),
        }
    }

    /// Returns the paths at which `container` mounts volumes of this driver.
    pub fn mount_paths(&self, container: &str) -> impl Iterator<Item = &Path> {
        self.mounts.iter().filter(move |mount| mount.container == container).map(|mount| mount.path.as_path())
    }

    /// Returns the container's mounts of whole `live` volumes, which are the mounts whose files change while it runs.
    pub fn whole_live_mounts(&self, container: &str) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(move |mount| mount.container == container && mount.is_live && !mount.sub_path)
    }

    /// Whether some container uses `volume` through a `subPath` or through variables. Such a container keeps that data
    /// for as long as it runs, even if the volume is `live`.
    pub fn keeps_part_of(&self, volume: &str) -> bool {
        self.mounts(volume).any(|mount| mount.sub_path) || self.readers(volume).next().is_some()
    }

    /// Returns the distinct `subPath`s at which containers mount `volume`. These are the paths in [`Self::sub_paths`].
    pub fn views(&self, volume: &str) -> BTreeSet<String> {
        self.mounts(volume).filter_map(Mount::plain_sub_path).map(str::to_owned).collect()
    }

    /// Returns the paths inside `volume` on which containers mount other volumes. The first call for a pod can be slow.
    pub fn mount_points(&self, volume: &str) -> &[MountPoint] {
        self.mount_points.get(volume).map_or(&[], Vec::as_slice)
    }

    /// Returns the `subPath`s of `volume` that containers mount, sorted and without duplicates.
    pub fn sub_paths(&self, volume: &str) -> Vec<SubPath> {
        let mut awaited = BTreeMap::new();
        for SubPath { path, is_awaited } in self.mounts(volume).filter_map(|mount| mount.part.as_ref()) {
            *awaited.entry(path).or_default() |= *is_awaited;
        }
        awaited.into_iter().map(|(path, is_awaited)| SubPath { path: path.clone(), is_awaited }).collect()
    }

    /// Returns the `runAsUser` of the containers that mount `volume`, if they all have the same one. Ephemeral
    /// containers are ignored.
    pub fn run_as_user(&self, volume: &str) -> Option<u32> {
        let mut users = self.mounts(volume).filter(|mount| !mount.ephemeral).map(|mount| mount.run_as_user);
        let first = users.next()?;
        first.filter(|_| users.all(|user| user == first))
    }
}

fn read_volumes(pod: &Pod) -> (Arc<PodVolumes>, Arc<EmptyDirs>, Arc<MountPoints>) {
    let names: Vec<_> = pod.lasting_containers().map(|container| container.name.as_str()).collect();
    let volumes = Arc::new(PodVolumes::new(&pod.spec.volumes, &names));
    let mounts = pod.lasting_containers().flat_map(|container| &container.volume_mounts);
    let empty_dirs = EmptyDirs::new(&pod.spec.volumes, mounts.map(|mount| (mount.name.as_str(), mount.read_only)));
    let (nesting, sources) = (Nesting::of(pod), volumes.clone());
    let mount_points = MountPoints::new(Box::new(move || nesting::mount_points(&nesting, &sources)));
    (volumes, Arc::new(empty_dirs), Arc::new(mount_points))
}

/// Finds the containers' mounts of this driver's volumes, and the containers that take variables from those volumes.
fn read_containers(pod: &Pod, volumes: &PodVolumes, empty_dirs: &EmptyDirs) -> (Vec<Mount>, Vec<Reader>) {
    let ours = pod.spec.volumes.iter().filter(|volume| is_own_volume(volume));
    let ours: HashSet<_> = ours.filter_map(|volume| volume["name"].as_str()).collect();
    let statuses = pod.statuses();
    let (mut mounts, mut readers) = (Vec::new(), Vec::new());
    for (container, role) in pod.containers() {
        let status = statuses.get(container.name.as_str()).copied();
        readers.extend(Reader::all_of(container, status, empty_dirs));
        let waiting = status.and_then(|status| status.state.waiting.as_ref());
        let is_awaited = waiting.is_some_and(|waiting| waiting.reason == NO_SUB_PATH);
        mounts.extend(container.volume_mounts.iter().filter(|mount| ours.contains(&*mount.name)).map(|mount| Mount {
            volume: mount.name.clone(),
            container: container.name.clone(),
            sub_path: !mount.is_whole(),
            path: Path::new("/").join(&mount.mount_path),
            status: status.map(ContainerStatus::from).unwrap_or_default(),
            is_live: volumes.is_live(&mount.name),
            run_as_user: container.security_context.run_as_user.or(pod.spec.security_context.run_as_user),
            ephemeral: role == Role::Ephemeral,
            part: paths::clean_item(&mount.sub_path).ok().map(|path| SubPath { path, is_awaited }),
        }));
    }
    // The vector is kept for the life of the pod. It usually has one item, but capacity for four.
    mounts.shrink_to_fit();
    (mounts, readers)
}

/// Charges the pod's namespace for the size of its labels and annotations beyond `USUAL_DETAILS`.
fn charge_for(details: &PodDetails, namespace: &str, budget: &Arc<Budget>) -> Option<Charge> {
    let texts = details.labels.iter().chain(&details.annotations);
    let bytes: usize = texts.map(|(key, value)| key.len() + value.bytes().len() + DETAIL_OVERHEAD).sum();
    let excess = bytes.checked_sub(USUAL_DETAILS)?;
    let mut charge = budget.charge(namespace, Holder::Cache);
    charge.set(excess as u64);
    Some(charge)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use downward_csi_model::limits::Limits;
    use downward_csi_model::{DRIVER_NAME, NODE_DRIVER_NAME};

    fn facts(pod: &serde_json::Value) -> PodFacts {
        counted_in(pod, &Budget::new(Limits::DEFAULT))
    }

    fn counted_in(pod: &serde_json::Value, budget: &Arc<Budget>) -> PodFacts {
        PodFacts::new(&serde_json::from_value(pod.clone()).unwrap(), None, budget)
    }

    #[test]
    fn large_annotations_are_counted_until_the_pod_finishes_and_then_freed() {
        let held = |phase: &str| {
            let spec = json!({"volumes": [{"name": "v", "csi": {"driver": NODE_DRIVER_NAME}}]});
            let metadata = json!({"annotations": {"a": "b".repeat(200 << 10)}});
            let budget = Budget::new(Limits::DEFAULT);
            let pod = counted_in(&json!({"metadata": metadata, "spec": spec, "status": {"phase": phase}}), &budget);
            (pod.details.annotations.len(), budget.held(Holder::Cache) >> 10)
        };
        assert_eq!(["Running", "Succeeded", "Failed"].map(held), [(1, 196), (0, 0), (0, 0)]);
    }

    #[test]
    fn annotations_are_kept_only_for_a_pod_that_uses_the_driver() {
        let annotations = |driver: &str| {
            let spec = json!({"volumes": [{"name": "v", "csi": {"driver": driver}}]});
            facts(&json!({"metadata": {"annotations": {"a": "b"}}, "spec": spec})).details.annotations.len()
        };
        assert_eq!([annotations(DRIVER_NAME), annotations("other")], [1, 0]);
    }

    #[test]
    fn a_volume_is_live_however_its_attribute_is_spelt() {
        for (name, value, expected) in [("refresh", "live", 1), (" Refresh", "LIVE\n", 1), ("refresh", "never", 0)] {
            let volume = json!({"name": "v", "csi": {"driver": DRIVER_NAME, "volumeAttributes": {name: value}}});
            let spec = json!({"volumes": [volume], "containers": [{"name": "c", "volumeMounts": [{"name": "v"}]}]});
            assert_eq!(
                facts(&json!({"metadata": {}, "spec": spec})).whole_live_mounts("c").count(),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn run_as_user_is_what_the_mounting_containers_share() {
        let container = |user: Option<u32>, volumes: &[&str]| {
            let mounts: Vec<_> = volumes.iter().map(|name| json!({"name": name})).collect();
            json!({"name": "c", "securityContext": {"runAsUser": user}, "volumeMounts": mounts})
        };
        let pod = json!({"metadata": {}, "spec": {
            "securityContext": {"runAsUser": 1000},
            "volumes": (["agreed", "split", "own", "unused"].map(|name| json!({"name": name, "csi": {"driver": DRIVER_NAME}}))),
            "initContainers": [container(Some(0), &["split", "own"])],
            "containers": [container(None, &["agreed", "split"]), container(Some(1000), &["agreed"])],
            "ephemeralContainers": [container(Some(0), &["agreed"])],
        }});
        let facts = facts(&pod);
        let users = ["agreed", "split", "own", "unused"].map(|volume| facts.run_as_user(volume));
        assert_eq!(users, [Some(1000), None, Some(0), None]);
    }
}
