//! Reads information about one process from `/proc`. Once the process has exited, reads return `None` or an empty
//! result.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;

use crate::mountinfo::{self, Mount};

/// The prefixes that containerd, CRI-O and Docker put before a container's ID in the name of its cgroup. A prefix must
/// match exactly, because CRI-O's monitor process is in `crio-conmon-ID` and must not be mistaken for the container.
const CGROUP_PREFIXES: [&str; 4] = ["", "cri-containerd-", "crio-", "docker-"];
const ID_LENGTH: usize = 64;

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: i32,
    directory: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// The parent's PID, or 0 if the parent is outside the PID namespace of this `/proc`.
    pub parent: i32,
    pub session: i32,
    /// When the process started, measured from the machine's boot. Together with the PID, this identifies the process.
    pub started: Duration,
}

impl Process {
    pub fn new(proc: &Path, pid: i32) -> Self {
        Self { pid, directory: proc.join(pid.to_string()) }
    }

    pub fn own(proc: &Path) -> Self {
        Self { pid: 0, directory: proc.join("self") }
    }

    /// Lists all processes, sorted by PID.
    pub fn all(proc: &Path) -> io::Result<Vec<Self>> {
        let mut pids = Vec::new();
        for entry in fs::read_dir(proc)? {
            pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()));
        }
        pids.sort_unstable();
        Ok(pids.into_iter().map(|pid| Self::new(proc, pid)).collect())
    }

    /// Returns the IDs of the containers that the process is in. There are two IDs if the node is itself a container.
    pub fn container_ids(&self) -> io::Result<Vec<String>> {
        let text = self.read_text("cgroup")?.unwrap_or_default();
        let mut ids: Vec<_> = text.lines().flat_map(|line| line.split('/')).filter_map(container_id).collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids.into_iter().map(str::to_owned).collect())
    }

    /// Returns a path through which the driver can reach `path` in the process's root filesystem.
    pub fn path_from_driver(&self, path: &Path) -> PathBuf {
        self.directory.join("root").join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Returns an identifier of the process's mount namespace. A security module may deny the read, which gives `None`.
    pub fn mount_namespace(&self) -> Option<PathBuf> {
        fs::read_link(self.directory.join("ns/mnt")).ok()
    }

    pub fn mounts(&self) -> io::Result<Option<Vec<Mount>>> {
        Ok(self.read("mountinfo")?.map(|table| mountinfo::parse(&table).collect()))
    }

    pub fn stat(&self) -> io::Result<Option<Stat>> {
        let parse = |text: String| {
            // The command name precedes these fields. It is in parentheses, and can contain any character.
            let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
            let ticks: u64 = fields.get(19)?.parse().ok()?;
            let started = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
            Some(Stat { parent: fields.get(1)?.parse().ok()?, session: fields.get(3)?.parse().ok()?, started })
        };
        Ok(self.read_text("stat")?.and_then(parse))
    }

    /// Whether the process has PID 1 in its own PID namespace.
    pub fn is_init(&self) -> io::Result<bool> {
        let status = self.read_text("status")?.unwrap_or_default();
        let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        Ok(pids.and_then(|pids| pids.split_whitespace().last()) == Some("1"))
    }

    fn read_text(&self, name: &str) -> io::Result<Option<String>> {
        Ok(self.read(name)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.directory.join(name)) {
            // `EINVAL` is the error for a process that has exited but has not been reaped yet.
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH | Errno::INVAL)) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

/// Extracts the container ID from one component of a cgroup path.
fn container_id(name: &str) -> Option<&str> {
    // A runtime that uses cgroupfs under a kubelet that uses systemd names the cgroup `SLICE:cri-containerd:ID`.
    let name = name.rsplit(':').next()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.split_at_checked(name.len().checked_sub(ID_LENGTH)?)?;
    (CGROUP_PREFIXES.contains(&prefix) && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

/// Returns the time since the machine booted, on the same clock as `Stat::started`.
pub fn uptime(proc: &Path) -> io::Result<Duration> {
    let text = fs::read_to_string(proc.join("uptime"))?;
    let seconds = text.split(' ').next().and_then(|seconds| seconds.parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or(io::ErrorKind::InvalidData.into())
}
