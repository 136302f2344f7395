//! Scans the node's processes to find its containers, and what each has mounted of this driver's volumes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use downward_csi_model::call::Target;
use downward_csi_model::protocol::Doubt;
use jiff::Timestamp;

use super::process::{Process, uptime};
use crate::mountinfo::Mount;

/// How many of a container's processes are tried when reading its mounts. A process that has called `chroot` shows none
/// of the container's mounts, so one process is not always enough.
const TRIES: usize = 4;
/// The kernel rounds the start time of a process down to a multiple of this duration.
const TICK: Duration = Duration::from_millis(10);
/// The name of kubelet's directory for a pod's CSI volumes.
const CSI_VOLUMES: &str = "kubernetes.io~csi";
/// The name of kubelet's directory for the bind mounts of a pod's `subPath`s.
const SUB_PATHS: &str = "volume-subpaths";

/// Scans the node's processes through `/proc`, and sends signals to them.
#[derive(Clone)]
pub struct Processes {
    pub(super) proc: PathBuf,
    kubelet_dir: PathBuf,
    /// Cached, because finding it requires reading the driver's own mount table, which lists every volume on the node.
    pods_root: Arc<OnceLock<PodsRoot>>,
}

/// Why the node's processes could not be scanned.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("{}", Doubt::NoHostPid)]
    NoHostPid,
    #[error("the driver cannot read the node's processes: {0}")]
    Io(#[from] io::Error),
}

impl From<&ScanError> for Doubt {
    fn from(error: &ScanError) -> Self {
        match error {
            ScanError::NoHostPid => Self::NoHostPid,
            ScanError::Io(error) => {
                Self::Unreadable { what: "the node's processes".to_owned(), error: error.to_string() }
            }
        }
    }
}

/// The containers and mounts that one scan of the node's processes found.
pub struct ProcessScan {
    containers: Vec<Container>,
    /// Kubelet's `pods` directory, with symbolic links resolved.
    pods_dir: PathBuf,
    /// This driver's mounts below `pods_dir`, by pod UID. They are the targets and kubelet's bind mounts of `subPath`s.
    on_node: HashMap<OsString, Vec<Mount>>,
}

/// The processes of one container that are in one mount namespace.
pub struct Container {
    /// The runtime's ID of the container. There are two IDs if the node is itself a container.
    pub ids: Vec<String>,
    pub(super) processes: Vec<Process>,
    /// The container's pod and name. `None` for a sandbox, for a container that is still being created, and for a
    /// container whose mounts are not visible.
    pub name: Option<Name>,
    /// The container's mounts of this driver's volumes.
    pub mounts: Vec<Mount>,
    /// An upper bound on when the container's oldest process started. `None` if its processes have just exited.
    pub existed_by: Option<Timestamp>,
    /// A lower bound on when the container's oldest process started. `None` if its processes have just exited.
    pub began_after: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub pod_uid: String,
    pub container: String,
}

/// The location of kubelet's `pods` directory as a mount table shows it: a device, and a path within that filesystem.
struct PodsRoot {
    device: u64,
    root: PathBuf,
}

impl Processes {
    pub fn new(proc: PathBuf, kubelet_dir: PathBuf) -> Self {
        Self { proc, kubelet_dir, pods_root: Arc::default() }
    }

    pub fn scan(&self) -> Result<ProcessScan, ScanError> {
        let own = Process::own(&self.proc);
        if own.stat()?.is_none_or(|stat| stat.parent == 0) {
            return Err(ScanError::NoHostPid);
        }
        let pods_dir = self.kubelet_dir.canonicalize()?.join("pods");
        let pods_root = match self.pods_root.get() {
            Some(known) => known,
            None => {
                let found = PodsRoot::find(&pods_dir, &own.mounts()?.unwrap_or_default())?;
                self.pods_root.get_or_init(|| found)
            }
        };

        let mut groups = BTreeMap::<_, Vec<Process>>::new();
        for process in Process::all(&self.proc)? {
            let ids = process.container_ids()?;
            if !ids.is_empty() {
                groups.entry((ids, process.mount_namespace())).or_default().push(process);
            }
        }
        // Skip the driver's own container, which uses no volume and has the longest mount table. It only matters if it
        // contains PID 1, which is checked below.
        let own_namespace = own.mount_namespace();
        groups.retain(|(_, namespace), processes| {
            namespace.is_none() || *namespace != own_namespace || processes.iter().any(|process| process.pid == 1)
        });
        // Read the clock after the uptime, so that a delay between the two cannot make `boot` too early.
        let since_boot = uptime(&self.proc)?;
        let boot = Timestamp::now() - since_boot;
        let examine = |((ids, _), processes)| Container::examine(ids, processes, pods_root, boot);
        let containers: Vec<_> = groups.into_iter().map(examine).collect::<io::Result<_>>()?;
        // If PID 1 is in a pod's container, the driver lacks `hostPID`, and its parent is only a wrapper process in the
        // driver's own container.
        if containers.iter().any(|found| found.name.is_some() && found.processes.iter().any(|it| it.pid == 1)) {
            return Err(ScanError::NoHostPid);
        }

        // Read the driver's mount table after the processes. It then includes the `subPath`s of a container that was
        // still starting, and had no process, during the scan.
        let mut on_node = HashMap::<_, Vec<_>>::new();
        for mount in own.mounts()?.into_iter().flatten().filter(|mount| mount.ours) {
            if let Some(uid) = mount.path.strip_prefix(&pods_dir).ok().and_then(|below| below.iter().next()) {
                on_node.entry(uid.to_owned()).or_default().push(mount);
            }
        }
        Ok(ProcessScan { containers, pods_dir, on_node })
    }
}

impl ProcessScan {
    /// Returns every instance of the named container that has a process. `id` is the container ID in the pod's status.
    /// The status lags, so the instance with that ID may have exited while a later instance is running.
    pub fn instances<'a>(&'a self, name: &'a Name, id: Option<&'a str>) -> impl Iterator<Item = &'a Container> {
        self.containers.iter().filter(move |found| match &found.name {
            Some(own) => own == name,
            None => id.is_some_and(|id| found.has_id(id)),
        })
    }

    /// Returns every container that has a process and whose pod and name are known.
    pub fn named(&self) -> impl Iterator<Item = (&Name, &Container)> {
        self.containers.iter().filter_map(|found| Some((found.name.as_ref()?, found)))
    }

    /// Whether any container of the pod has a process on the node. A pod that runs in a virtual machine has none.
    pub fn has_pod(&self, pod_uid: &str) -> bool {
        self.named().any(|(name, _)| name.pod_uid == pod_uid)
    }

    /// Returns the volume mounts of containers whose names are unknown. While a container is being created, its volumes
    /// are mounted shortly before its name can be determined.
    pub fn unclaimed_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.containers.iter().filter(|found| found.name.is_none()).flat_map(|found| &found.mounts)
    }

    /// Returns the topmost mount at `target`, which is the mount that a container would get if it started now.
    pub fn mounted_at(&self, target: &Target) -> Option<&Mount> {
        let volume = self.pods_dir.join(target.pod_uid()).join("volumes").join(CSI_VOLUMES).join(target.volume());
        let stack: Vec<_> = self.of_pod(target).filter(|mount| mount.path.parent() == Some(&volume)).collect();
        stack.iter().copied().find(|mount| stack.iter().all(|other| other.parent != mount.id))
    }

    /// Whether the directory `root` of the filesystem `device` is mounted at the target of some volume.
    pub fn is_at_a_target(&self, device: u64, root: &Path) -> bool {
        let mut mounts = self.on_node.values().flatten();
        mounts.any(|mount| mount.device == device && mount.root == root && passes_through(mount, CSI_VOLUMES))
    }

    /// Returns kubelet's bind mounts for the `subPath`s of one container. Kubelet creates them before the container has
    /// a process, and leaves them in place until the container's next start.
    pub fn bound_sub_paths(&self, target: &Target, container: &str) -> impl Iterator<Item = &Mount> {
        let pod = self.pods_dir.join(target.pod_uid());
        let directory = pod.join(SUB_PATHS).join(target.volume()).join(container);
        self.of_pod(target).filter(move |mount| mount.path.starts_with(&directory))
    }

    /// Returns the mounts of each tmpfs that is no longer mounted at any target. Each item has the pod's UID, a path
    /// through which the driver can reach the mount, and the device number.
    pub fn abandoned(&self) -> Vec<(String, PathBuf, u64)> {
        let targets = self.on_node.values().flatten().filter(|mount| passes_through(mount, CSI_VOLUMES));
        let current: HashSet<_> = targets.map(|mount| mount.device).collect();
        let mut found = Vec::new();
        for (name, container) in self.named() {
            for (process, mount) in container
                .processes
                .iter()
                .take(TRIES)
                .flat_map(|it| container.mounts.iter().map(move |mount| (it, mount)))
            {
                found.push((name.pod_uid.clone(), process.path_from_driver(&mount.path), mount.device));
            }
        }
        for (uid, mounts) in &self.on_node {
            found.extend(
                mounts.iter().map(|mount| (uid.to_string_lossy().into_owned(), mount.path.clone(), mount.device)),
            );
        }
        found.retain(|(_, _, device)| !current.contains(device));
        found
    }

    fn of_pod(&self, target: &Target) -> std::slice::Iter<'_, Mount> {
        self.on_node.get(OsStr::new(target.pod_uid())).map_or(&[][..], Vec::as_slice).iter()
    }
}

impl Container {
    fn examine(ids: Vec<String>, processes: Vec<Process>, pods_root: &PodsRoot, boot: Timestamp) -> io::Result<Self> {
        // PIDs wrap around, so the process with the lowest PID is not necessarily the oldest.
        let stats: Vec<_> = processes.iter().map(Process::stat).collect::<io::Result<_>>()?;
        let first = stats.into_iter().flatten().map(|stat| boot + stat.started).min();
        // The uptime is rounded down too, so `boot` can be up to one tick late.
        let (existed_by, began_after) = first.map(|first| (first + TICK, first - 2 * TICK)).unzip();
        let mut container = Self { ids, processes, name: None, mounts: Vec::new(), existed_by, began_after };
        let tables = container.processes.iter().filter_map(|process| process.mounts().transpose());
        for table in tables.take(TRIES) {
            let table = table?;
            container.name = table.iter().find_map(|mount| pods_root.name_in(mount));
            // Ignore kubelet's own mounts. A container can see them while it is being created, or through a `hostPath`.
            let is_kubelets = |mount: &Mount| passes_through(mount, CSI_VOLUMES) || passes_through(mount, SUB_PATHS);
            container.mounts.extend(table.into_iter().filter(|mount| mount.ours && !is_kubelets(mount)));
            if container.name.is_some() {
                break;
            }
        }
        Ok(container)
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.ids.iter().any(|own| own == id)
    }
}

fn passes_through(mount: &Mount, directory: &str) -> bool {
    mount.path.iter().any(|name| name == directory)
}

impl PodsRoot {
    fn find(pods_dir: &Path, own_table: &[Mount]) -> io::Result<Self> {
        let above = own_table.iter().filter_map(|mount| Some((mount, pods_dir.strip_prefix(&mount.path).ok()?)));
        let nearest = above.max_by_key(|(mount, _)| &mount.path);
        let (mount, below) = nearest.ok_or_else(|| {
            io::Error::other("kubelet's directory is not under any mount in the driver's mount table")
        })?;
        Ok(Self { device: mount.device, root: mount.root.join(below) })
    }

    /// Returns the container's name if `mount` is its termination message file, which kubelet bind-mounts from
    /// `UID/containers/NAME/...` into every container. The whole path must match, because a pod could mount a path with
    /// the same ending from one of its own volumes.
    fn name_in(&self, mount: &Mount) -> Option<Name> {
        let below = mount.root.strip_prefix(&self.root).ok().filter(|_| mount.device == self.device)?;
        match below.to_str()?.split('/').collect::<Vec<_>>()[..] {
            [uid, "containers", container, _] => Some(Name { pod_uid: uid.into(), container: container.into() }),
            _ => None,
        }
    }
}
