//! What each container of a pod takes from kubelet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::kubelet_sources::KubeletSources;
use super::parser::{self, Pod, Stage};
use super::reload;
use super::route::Route;
use crate::source::ObjectName;

/// The runtimes that record a container's variables, by the names that start their container IDs.
const KNOWN_RUNTIMES: [&str; 2] = ["containerd", "cri-o"];

/// What one pod takes from kubelet, and how far each of its containers has come.
#[derive(Default)]
pub struct Uses {
    /// Its containers of every type, apart from those that have finished and left nothing behind.
    pub containers: Vec<ContainerUses>,
    /// By name, its built-in volumes that name an object and that some container mounts.
    pub volumes: BTreeMap<String, BuiltIn>,
    /// The usual host name of its containers.
    pub hostname: String,
    /// Whether a container runs under another runtime than containerd or CRI-O, such as Docker.
    pub has_other_runtime: bool,
    /// The variables of the containers that are left out above. A successor of the pod would need them again.
    spent: Vec<KubeletSources>,
}

/// A `secret`, `configMap` or `projected` volume.
pub struct BuiltIn {
    /// The name of kubelet's directory for volumes of this kind.
    pub plugin: &'static str,
    /// Where its files come from.
    pub sources: KubeletSources,
}

/// What one container takes from kubelet.
pub struct ContainerUses {
    /// Its name in the pod.
    pub name: String,
    /// How far it has come.
    pub stage: Stage,
    /// The runtime's ID of its last run.
    pub id: Option<String>,
    /// When its last finished run ended, rounded down to the second.
    pub ended_at: Option<Timestamp>,
    /// Whether it is an init container that runs to its end, so that whatever it read can outlast it as a copy.
    pub may_copy: bool,
    /// Whether the annotation `downward.csi/reloads` lists it.
    pub reloads: bool,
    /// Whether it asks for a device, whose plugin can add variables.
    pub has_devices: bool,
    /// Where its variables come from. This is empty unless one of them comes from an object.
    pub variables: KubeletSources,
    /// Its mounts of [`Uses::volumes`].
    pub mounts: Vec<BuiltInMount>,
}

/// One `volumeMount` of a built-in volume.
pub struct BuiltInMount {
    /// The volume's name.
    pub volume: String,
    /// Its place in the container's `volumeMounts`, after which kubelet names the bind of a `subPath`.
    pub index: usize,
    /// The `subPath` or the `subPathExpr`. It is empty for the whole volume.
    pub sub_path: String,
    /// Whether that is a `subPathExpr`.
    pub is_expression: bool,
}

impl ContainerUses {
    /// True when the container has run before and is waiting to run again, as in a crash loop.
    pub fn is_between_runs(&self) -> bool {
        matches!(self.stage, Stage::Waiting { .. }) && self.id.is_some()
    }

    /// The latest time at which the last run, which was created at `created_at`, is known to have read its files.
    /// A program that reloads reads them until it exits.
    pub fn last_read_at(&self, created_at: Timestamp, reloads: bool) -> Timestamp {
        self.ended_at.filter(|_| reloads).map_or(created_at, |end| end.max(created_at))
    }
}

impl BuiltInMount {
    /// The route of the objects behind this mount.
    pub fn route(&self) -> Route {
        let volume = self.volume.clone();
        if self.sub_path.is_empty() { Route::BuiltIn { volume } } else { Route::BuiltInSubPath { volume } }
    }
}

impl Uses {
    /// Reads the pod's spec and status.
    pub fn of(pod: &Pod) -> Self {
        // Kubelet sets up only the volumes that a container mounts.
        let mounted: BTreeSet<_> =
            pod.containers().flat_map(|(container, _)| &container.volume_mounts).map(|mount| &*mount.name).collect();
        let built_in = |volume: &serde_json::Value| {
            let name = volume["name"].as_str().filter(|name| mounted.contains(name))?;
            let (plugin, sources) = KubeletSources::of_volume(volume)?;
            Some((name.to_owned(), BuiltIn { plugin, sources }))
        };
        let volumes: BTreeMap<_, _> = pod.spec.volumes.iter().filter_map(built_in).collect();
        let reloading = reload::Reloading::new(pod.metadata.annotation(reload::RELOADS));
        let statuses = pod.statuses();

        let (mut containers, mut spent) = (Vec::new(), Vec::new());
        for (container, role) in pod.containers() {
            let status = statuses.get(container.name.as_str()).copied();
            let stage = pod.stage(container, role, status);
            // `*` says that programs read their files again. It does not say that an init container has left no copy.
            let is_finished = matches!(stage, Some(Stage::Finished { .. }));
            let reloads = if is_finished { reloading.names(&container.name) } else { reloading.has(&container.name) };
            let Some(stage) = stage.filter(|_| !(is_finished && reloads)) else {
                spent.extend((role != parser::Role::Ephemeral).then(|| KubeletSources::of_variables(pod, container)));
                continue;
            };
            let mounts = container.volume_mounts.iter().enumerate();
            let mounts = mounts.filter(|(_, mount)| volumes.contains_key(&mount.name)).map(|(index, mount)| {
                let is_expression = !mount.sub_path_expr.is_empty();
                let sub_path = if is_expression { &mount.sub_path_expr } else { &mount.sub_path };
                BuiltInMount { volume: mount.name.clone(), index, sub_path: sub_path.clone(), is_expression }
            });
            containers.push(ContainerUses {
                name: container.name.clone(),
                stage,
                id: status.and_then(parser::ContainerStatus::id).map(str::to_owned),
                ended_at: status.and_then(|status| {
                    status.state.terminated.as_ref().or(status.last_state.terminated.as_ref())?.finished_at
                }),
                may_copy: container.may_copy(role),
                reloads,
                has_devices: container.resources.has_devices(),
                variables: KubeletSources::of_variables(pod, container),
                mounts: mounts.collect(),
            });
        }
        containers.shrink_to_fit();
        let running = statuses.values().filter(|status| status.state.running.is_some());
        let has_other_runtime = running.filter_map(|it| it.runtime()).any(|name| !KNOWN_RUNTIMES.contains(&name));
        Self { containers, volumes, hostname: pod.hostname().to_owned(), has_other_runtime, spent }
    }

    /// The container of this name, unless it has finished and left nothing behind.
    pub fn container(&self, name: &str) -> Option<&ContainerUses> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// Every set of variables and every built-in volume that kubelet must be able to make for the pod to start.
    pub fn kubelet_sources(&self) -> impl Iterator<Item = &KubeletSources> {
        let variables = self.containers.iter().map(|container| &container.variables);
        variables.chain(&self.spent).chain(self.volumes.values().map(|volume| &volume.sources))
    }

    /// The objects that those name.
    pub fn objects(&self) -> BTreeSet<&ObjectName> {
        self.kubelet_sources().flat_map(KubeletSources::objects).collect()
    }
}
