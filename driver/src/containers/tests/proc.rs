//! A fake `/proc` made of regular files, in which tests can start and stop containers.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::containers::scan::Processes;

pub const UPTIME: u64 = 5000;
const DISK: &str = "1 1 8:1 / / rw - ext4 /dev/sda rw\n";

pub struct Proc(TempDir);

/// A fake process. `Proc::container` creates the first process of a container that has its own PID namespace.
#[derive(Clone)]
pub struct Fake {
    pub pid: i32,
    pub cgroup: String,
    pub mount_namespace: i32,
    pub mounts: String,
    pub parent: i32,
    pub session: i32,
    pub inner_pid: i32,
    /// The start time, in seconds since boot.
    pub started: u64,
}

/// Returns a container ID that is derived from `number`.
pub fn id(number: i32) -> String {
    format!("{number:064x}")
}

/// A line of a mount table for a tmpfs of the driver, whose device is `0:minor`.
pub fn bind(minor: u32, root: &str, at: &str) -> String {
    format!("9 2 0:{minor} {root} {at} ro - tmpfs downward.csi rw\n")
}

impl Proc {
    pub fn new() -> Self {
        let proc = Self(tempfile::tempdir().unwrap());
        fs::write(proc.0.path().join("uptime"), format!("{UPTIME}.00 1.00\n")).unwrap();
        proc.set_own(7, "");
        proc
    }

    /// Sets the PID of the driver's parent, and the mounts that the node has in addition to its disk.
    pub fn set_own(&self, parent: i32, mounts: &str) {
        self.write(
            "self",
            &Fake { parent, mounts: format!("{DISK}{mounts}"), ..self.container(9, "driver", "driver") },
        );
    }

    pub fn processes(&self) -> Processes {
        Processes::new(self.0.path().into(), self.0.path().into())
    }

    pub fn pods_dir(&self) -> String {
        self.0.path().canonicalize().unwrap().join("pods").display().to_string()
    }

    /// The main process of a container whose ID is `id(pid)`.
    pub fn container(&self, pid: i32, pod_uid: &str, name: &str) -> Fake {
        let log = format!("{}/{pod_uid}/containers/{name}/1a2b", self.pods_dir());
        Fake {
            pid,
            cgroup: format!("/kubepods/pod{pod_uid}/{}", id(pid)),
            mount_namespace: pid,
            mounts: format!("3 2 8:1 {log} /dev/termination-log rw - ext4 /dev/sda rw\n"),
            parent: 7,
            session: pid,
            inner_pid: 1,
            started: 1000,
        }
    }

    pub fn start(&self, process: &Fake) {
        self.write(&process.pid.to_string(), process);
    }

    pub fn end(&self, pid: i32) {
        fs::remove_dir_all(self.0.path().join(pid.to_string())).unwrap();
    }

    fn write(&self, name: &str, process: &Fake) {
        let Fake { pid, cgroup, mount_namespace, mounts, parent, session, inner_pid, started } = process;
        let directory = self.0.path().join(name);
        drop(fs::remove_dir_all(&directory));
        fs::create_dir_all(directory.join("ns")).unwrap();
        symlink(format!("mnt:[{mount_namespace}]"), directory.join("ns/mnt")).unwrap();
        let ticks = started * rustix::param::clock_ticks_per_second();
        for (file, text) in [
            ("cgroup", format!("0::{cgroup}\n")),
            ("mountinfo", mounts.clone()),
            ("stat", format!("{pid} (a) b) S {parent} {pid} {session} {}{ticks} 0\n", "0 ".repeat(15))),
            ("status", format!("Name:\ta\nNSpid:\t{pid}\t{inner_pid}\n")),
        ] {
            fs::write(directory.join(file), text).unwrap();
        }
    }
}

impl Fake {
    pub fn with(mut self, mount: &str) -> Self {
        self.mounts += mount;
        self
    }
}
