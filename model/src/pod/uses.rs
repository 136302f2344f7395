//! The variables and built-in volumes that each container of a pod gets from kubelet.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::kubelet_sources::KubeletSources;
use super::parser::{self, Pod, Stage};
use super::reload;
use super::route::Route;
use crate::source::ObjectName;

/// The runtimes that record a container's variables. Each name is the prefix of that runtime's container IDs.
const KNOWN_RUNTIMES: [&str; 2] = ["containerd", "cri-o"];

/// The variables and built-in volumes that one pod gets from kubelet, and the stage of each of its containers.
#[derive(Default)]
pub struct Uses {
    /// The pod's containers of every type, except for those that have finished and cannot have left a copy of a value.
    pub containers: Vec<ContainerUses>,
    /// The built-in volumes that name a Secret or ConfigMap and that some container mounts, keyed by name.
    pub volumes: BTreeMap<String, BuiltIn>,
    /// The usual host name of the pod's containers.
    pub hostname: String,
    /// True if a container runs under a runtime other than containerd or CRI-O, such as Docker.
    pub has_other_runtime: bool,
    /// The variable sources of the finished containers that `containers` omits. A replacement pod would need them
    /// again.
    finished_variables: Vec<KubeletSources>,
}

/// A `secret`, `configMap` or `projected` volume.
pub struct BuiltIn {
    /// The name of kubelet's directory for volumes of this kind.
    pub plugin: &'static str,
    /// The sources of the volume's files.
    pub sources: KubeletSources,
}

/// The variables and built-in volumes that one container gets from kubelet.
pub struct ContainerUses {
    /// The container's name.
    pub name: String,
    /// The container's stage in its lifecycle.
    pub stage: Stage,
    /// The runtime's ID for the container's last run.
    pub id: Option<String>,
    /// When the container's last finished run ended, rounded down to the second.
    pub ended_at: Option<Timestamp>,
    /// True for an init container that runs to completion. Such a container may leave behind a copy of what it read.
    pub may_copy: bool,
    /// True if the annotation `downward.csi/reloads` lists the container.
    pub reloads: bool,
    /// True if the container requests a device. A device plugin can add variables.
    pub has_devices: bool,
    /// The sources of the container's variables. Empty unless some variable comes from a Secret or ConfigMap.
    pub variables: KubeletSources,
    /// The container's mounts of [`Uses::volumes`].
    pub mounts: Vec<BuiltInMount>,
}

/// One `volumeMount` of a built-in volume.
pub struct BuiltInMount {
    /// The volume's name.
    pub volume: String,
    /// The mount's index in the container's `volumeMounts`. Kubelet names the bind mount of a `subPath` after this
    /// index.
    pub index: usize,
    /// The `subPath` or the `subPathExpr`. Empty if the whole volume is mounted.
    pub sub_path: String,
    /// True if `sub_path` is a `subPathExpr`.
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
    /// The route by which this mount brings Secrets and ConfigMaps into the container.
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

        let (mut containers, mut finished_variables) = (Vec::new(), Vec::new());
        for (container, role) in pod.containers() {
            let status = statuses.get(container.name.as_str()).copied();
            let stage = pod.stage(container, role, status);
            // `*` says that programs read their files again. It does not say that an init container has left no copy.
            let is_finished = matches!(stage, Some(Stage::Finished { .. }));
            let reloads = if is_finished { reloading.names(&container.name) } else { reloading.has(&container.name) };
            let Some(stage) = stage.filter(|_| !(is_finished && reloads)) else {
                finished_variables
                    .extend((role != parser::Role::Ephemeral).then(|| KubeletSources::of_variables(pod, container)));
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
        Self { containers, volumes, hostname: pod.hostname().to_owned(), has_other_runtime, finished_variables }
    }

    /// Returns the container called `name`, unless it has finished and cannot have left a copy of a value.
    pub fn container(&self, name: &str) -> Option<&ContainerUses> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// Returns the sources of every environment and built-in volume that kubelet must build for the pod to start.
    pub fn kubelet_sources(&self) -> impl Iterator<Item = &KubeletSources> {
        let variables = self.containers.iter().map(|container| &container.variables);
        variables.chain(&self.finished_variables).chain(self.volumes.values().map(|volume| &volume.sources))
    }

    /// Returns the Secrets and ConfigMaps that [`Uses::kubelet_sources`] name.
    pub fn objects(&self) -> BTreeSet<&ObjectName> {
        self.kubelet_sources().flat_map(KubeletSources::objects).collect()
    }
}
