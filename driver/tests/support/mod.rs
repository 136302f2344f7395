//! A node without a kubelet, in a mount namespace that belongs to the calling thread.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use downward_csi_driver::store::{Config, SwapMethod};
use downward_csi_model::call::Target;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{OpenTreeFlags, open_tree};

pub const KUBELET_DIR: &str = "/run/kubelet";
const NONE: Option<&str> = None;

/// Gives this thread, and the threads that it starts, an empty `/run` with a kubelet directory on a shared mount.
pub fn enter_host() {
    unshare(CloneFlags::CLONE_NEWNS).expect("these tests need root: run `make mounts`");
    propagate("/", MsFlags::MS_REC | MsFlags::MS_PRIVATE);
    mount(Some("test"), "/run", Some("tmpfs"), MsFlags::empty(), NONE).expect("mount /run");
    fs::create_dir(KUBELET_DIR).expect("make kubelet's directory");
    mount(Some(KUBELET_DIR), KUBELET_DIR, NONE, MsFlags::MS_BIND, NONE).expect("bind kubelet's directory");
    propagate(KUBELET_DIR, MsFlags::MS_SHARED);
}

pub fn propagate(path: &str, flags: MsFlags) {
    mount(NONE, path, NONE, flags, NONE).expect("change a mount's propagation");
}

pub fn config(swap: Option<SwapMethod>) -> Config {
    Config { kubelet_dir: KUBELET_DIR.into(), work_dir: "/run/work".into(), swap, selinux_context: None }
}

/// Creates a target's parent directory, as kubelet does before a publish, and returns the target.
pub fn target(pod_uid: &str) -> Target {
    let parent = format!("{KUBELET_DIR}/pods/{pod_uid}/volumes/kubernetes.io~csi/v");
    fs::create_dir_all(&parent).expect("make the target's parent");
    Target::parse(Path::new(KUBELET_DIR), &format!("{parent}/mount")).expect("a target")
}

/// This thread's mount points at or below `path`, in order. A path with stacked mounts appears once for each mount.
pub fn mount_points(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/thread-self/mountinfo").expect("read the mount table");
    let points = table.lines().filter_map(|line| line.split(' ').nth(4)).map(PathBuf::from);
    let mut points: Vec<_> = points.filter(|point| point.starts_with(&path)).collect();
    points.sort();
    points
}

/// A running container's bind mount of a volume.
pub struct Container(OwnedFd);

impl Container {
    pub fn start(target: &Target) -> Self {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        Self(open_tree(rustix::fs::CWD, target.path(), flags).expect("bind the target"))
    }

    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/thread-self/fd/{}/{path}", self.0.as_raw_fd()).into()
    }
}

/// The number in the environment variable `name`, or else `default`.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
