//! The few fields that the driver keeps of a pod.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::value::RawValue;
use tokio::time::Instant;

use super::details::DetailedPod;
use super::nesting;
use super::readers::Reader;
use super::status::ContainerStatus;
use super::wire::{Pod, Volume};
use crate::budget::{Budget, Charge, Holder};
use crate::cluster::api::{Failure, parse};
use crate::request::{EmptyDirs, PodIdentity, PodVolumes, layout};
use crate::source::{self, MountPoint, PodDetails, SubPath};
use crate::uses::{self, Uses};

/// The reason that a container's status gives when kubelet cannot make a `subPath`, as in a read-only volume.
const NO_SUB_PATH: &str = "CreateContainerConfigError";
/// About what a label or an annotation costs besides its key and its value.
const DETAIL_OVERHEAD: usize = 160;
/// What each volume is charged covers this much of its pod's labels and annotations.
const USUAL_DETAILS: usize = 4 << 10;
/// Keeps an Event readable.
const MAX_FAULTS: usize = 4;

pub struct PodFacts {
    pub source: source::Pod,
    /// These three are empty unless the pod has a volume of this driver, and has not finished.
    pub details: PodDetails,
    pub volumes: Arc<PodVolumes>,
    pub empty_dirs: Arc<EmptyDirs>,
    pub uses: Uses,
    /// The annotations about reloading that cannot work, each as its key and a message.
    pub faults: Vec<(String, String)>,
    pub namespace: String,
    pub service_account: String,
    pub deleting: bool,
    /// Whether its phase is `Succeeded` or `Failed`, so that no container will start again.
    pub is_finished: bool,
    pub is_unready: bool,
    /// Whether any container has ever started.
    pub has_run: bool,
    pub has_runtime_class: bool,
    /// When the driver first saw these owner references. An owner that was read since then is fresh for this pod.
    pub references_seen: Instant,
    uses_driver: bool,
    mounts: Vec<Mount>,
    readers: Vec<Reader>,
    mount_points: Arc<MountPoints>,
    _charge: Option<Charge>,
}

/// By volume. A pod with thousands of mounts makes these slow to find, and the one watch of all pods must not wait for
/// that. So the first render finds them, in its namespace's turn.
type MountPoints =
    LazyLock<HashMap<String, Vec<MountPoint>>, Box<dyn FnOnce() -> HashMap<String, Vec<MountPoint>> + Send>>;

/// One container's use of one of this driver's volumes.
pub struct Mount {
    pub volume: String,
    pub container: String,
    pub sub_path: bool,
    /// The `mountPath`.
    pub path: PathBuf,
    pub status: ContainerStatus,
    is_live: bool,
    run_as_user: Option<u32>,
    ephemeral: bool,
    /// The `subPath`, if it is one that the volume could hold.
    part: Option<SubPath>,
}

impl Mount {
    /// The `subPath`. `None` for a mount of the whole volume, and for a `subPathExpr`.
    pub fn plain_sub_path(&self) -> Option<&str> {
        self.part.as_ref().map(|part| part.path.as_str())
    }
}

impl PodFacts {
    /// `json` is the text that `pod` was read from.
    pub fn new(pod: Pod, json: &RawValue, previous: Option<&Self>, budget: &Arc<Budget>) -> Result<Self, Failure> {
        let Pod { mut metadata, mut spec, status } = pod;
        let is_finished = matches!(&*status.phase, "Succeeded" | "Failed");
        let uses_driver = !is_finished && spec.volumes.iter().any(Volume::is_ours);
        let detailed: DetailedPod = if uses_driver { parse(json.get().as_bytes())? } else { DetailedPod::default() };
        // A pod's volumes, and the mounts of its lasting containers, never change.
        let earlier = previous.filter(|previous| previous.uses_driver && uses_driver);
        let (volumes, empty_dirs) = match earlier {
            Some(previous) => (previous.volumes.clone(), previous.empty_dirs.clone()),
            None => detailed.volumes(&spec).map(|(volumes, empty_dirs)| (Arc::new(volumes), Arc::new(empty_dirs)))?,
        };
        let statuses =
            [&status.container_statuses, &status.init_container_statuses, &status.ephemeral_container_statuses];
        let statuses: HashMap<_, _> = statuses.into_iter().flatten().map(|status| (&status.name, status)).collect();
        let ours: HashSet<_> =
            spec.volumes.iter().filter(|volume| volume.is_ours()).map(|volume| &volume.name).collect();
        let lasting = spec.init_containers.iter().chain(&spec.containers).map(|container| (container, false));
        let mut mounts = Vec::new();
        let mut readers = Vec::new();
        for (container, ephemeral) in lasting.chain(spec.ephemeral_containers.iter().map(|container| (container, true)))
        {
            let status = statuses.get(&container.name);
            readers.extend(Reader::all_of(container, status.copied(), &empty_dirs));
            let waiting = status.and_then(|status| status.state.waiting.as_ref());
            let is_awaited = waiting.is_some_and(|waiting| waiting.reason == NO_SUB_PATH);
            mounts.extend(container.volume_mounts.iter().filter(|mount| ours.contains(&mount.name)).map(|mount| {
                Mount {
                    volume: mount.name.clone(),
                    container: container.name.clone(),
                    sub_path: mount.is_partial(),
                    path: Path::new("/").join(&mount.mount_path),
                    status: status.copied().map(ContainerStatus::from).unwrap_or_default(),
                    is_live: volumes.is_live(&mount.name),
                    run_as_user: container.security_context.run_as_user.or(spec.security_context.run_as_user),
                    ephemeral,
                    part: layout::clean_item(&mount.sub_path).ok().map(|path| SubPath { path, is_awaited }),
                }
            }));
        }
        // These stay for as long as the pod does, and most have one item and room for four.
        mounts.shrink_to_fit();
        metadata.owner_references.shrink_to_fit();
        let service_account = std::mem::take(&mut spec.service_account_name);
        let has_runtime_class = spec.runtime_class_name.is_some();
        let mount_points = earlier.map(|earlier| earlier.mount_points.clone()).unwrap_or_else(|| {
            let input = uses_driver.then(|| (spec, volumes.clone()));
            let find = || input.map(|(spec, volumes)| nesting::mount_points(&spec, &volumes)).unwrap_or_default();
            Arc::new(MountPoints::new(Box::new(find)))
        });
        // A pod that cannot be read like this still gets its volumes. Its holders are then unknown.
        let whole: uses::Pod = parse(json.get().as_bytes()).unwrap_or_default();
        let faults = uses::reload::faults(&whole, &volumes).map(|(key, message)| (key.to_owned(), message));
        let faults = faults.take(MAX_FAULTS).collect();
        let unchanged = previous.filter(|previous| previous.source.owner_references == metadata.owner_references);
        let details = detailed.details();
        Ok(Self {
            _charge: charge_for(&details, &metadata.namespace, budget),
            details,
            is_finished,
            is_unready: status
                .conditions
                .iter()
                .any(|condition| condition.r#type == "Ready" && condition.status == "False"),
            has_run: statuses.values().any(|it| !it.container_id.is_empty() || it.last_state.terminated.is_some()),
            uses: Uses::of(&whole),
            faults,
            volumes,
            empty_dirs,
            readers,
            uses_driver,
            references_seen: unchanged.map_or_else(Instant::now, |previous| previous.references_seen),
            source: source::Pod {
                version: metadata.version(),
                name: metadata.name,
                owner_references: metadata.owner_references,
            },
            namespace: metadata.namespace,
            mount_points,
            service_account,
            has_runtime_class,
            deleting: metadata.deletion_timestamp.is_some(),
            mounts,
        })
    }

    pub fn mounts(&self, volume: &str) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(move |mount| mount.volume == volume)
    }

    /// The volumes of this driver that kubelet sets up, which are those that a container mounts.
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

    /// Where a container mounts any of this driver's volumes.
    pub fn mount_paths(&self, container: &str) -> impl Iterator<Item = &Path> {
        self.mounts.iter().filter(move |mount| mount.container == container).map(|mount| mount.path.as_path())
    }

    /// A container's mounts whose files change while it runs.
    pub fn whole_live_mounts(&self, container: &str) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(move |mount| mount.container == container && mount.is_live && !mount.sub_path)
    }

    /// Whether some container keeps a part of even a `live` volume for as long as it runs: a `subPath`, or variables.
    pub fn keeps_part_of(&self, volume: &str) -> bool {
        self.mounts(volume).any(|mount| mount.sub_path) || self.readers(volume).next().is_some()
    }

    /// The paths of `sub_paths`.
    pub fn views(&self, volume: &str) -> BTreeSet<String> {
        self.mounts(volume).filter_map(Mount::plain_sub_path).map(str::to_owned).collect()
    }

    /// The paths in `volume` on which containers mount something else. The first call for a pod can take long.
    pub fn mount_points(&self, volume: &str) -> &[MountPoint] {
        self.mount_points.get(volume).map_or(&[], Vec::as_slice)
    }

    /// The parts of `volume` that containers mount, each once and in order.
    pub fn sub_paths(&self, volume: &str) -> Vec<SubPath> {
        let mut awaited = BTreeMap::new();
        for SubPath { path, is_awaited } in self.mounts(volume).filter_map(|mount| mount.part.as_ref()) {
            *awaited.entry(path).or_default() |= *is_awaited;
        }
        awaited.into_iter().map(|(path, is_awaited)| SubPath { path: path.clone(), is_awaited }).collect()
    }

    /// The `runAsUser` that the containers mounting `volume` have in common. A debug container does not change it.
    pub fn run_as_user(&self, volume: &str) -> Option<u32> {
        let mut users = self.mounts(volume).filter(|mount| !mount.ephemeral).map(|mount| mount.run_as_user);
        let first = users.next()?;
        first.filter(|_| users.all(|user| user == first))
    }
}

/// Counts labels and annotations that are larger than usual against the pod's namespace.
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
    use crate::limits::Limits;
    use crate::{DRIVER_NAME, NODE_DRIVER_NAME};

    fn facts(pod: &serde_json::Value) -> PodFacts {
        counted_in(pod, &Budget::new(Limits::DEFAULT))
    }

    fn counted_in(pod: &serde_json::Value, budget: &Arc<Budget>) -> PodFacts {
        let json = serde_json::value::to_raw_value(pod).unwrap();
        PodFacts::new(serde_json::from_str(json.get()).unwrap(), &json, None, budget).unwrap()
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
