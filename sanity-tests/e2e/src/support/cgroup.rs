//! Measures the memory that the kernel holds on behalf of one process, under cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";

/// A memory cgroup with one process in it. Dropping this moves the process back.
pub struct MemoryCgroup {
    directory: PathBuf,
    /// The cgroup that the process came from.
    origin: PathBuf,
    pid: u32,
    is_v2: bool,
}

impl MemoryCgroup {
    /// Moves the process into a new cgroup. Memory that it allocated earlier stays charged to its old cgroup.
    pub fn around(pid: u32) -> Self {
        let is_v2 = Path::new(ROOT).join("cgroup.controllers").exists();
        let (top, controller) =
            if is_v2 { (PathBuf::from(ROOT), "") } else { (Path::new(ROOT).join("memory"), "memory") };
        let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).expect("read a process's cgroups");
        let origin = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            (controllers == controller).then(|| top.join(path))
        });
        let directory = top.join(format!("measured-{pid}"));
        fs::create_dir(&directory).expect("make a memory cgroup");
        let group = Self { directory, origin: origin.expect("the process has a memory cgroup"), pid, is_v2 };
        fs::write(group.directory.join("cgroup.procs"), pid.to_string()).expect("move a process to a cgroup");
        group
    }

    /// The bytes of tmpfs pages and of kernel objects, such as inodes and directory entries. That is all of the
    /// cgroup's memory but the process's anonymous pages and the cache of files on disk.
    pub fn kernel_bytes(&self) -> u64 {
        let [total, anonymous, files] =
            if self.is_v2 { ["memory.current", "anon", "file"] } else { ["memory.usage_in_bytes", "rss", "cache"] };
        let read = |name| fs::read_to_string(self.directory.join(name)).expect("read a cgroup's figures");
        let number = |text: &str| text.trim().parse::<u64>().expect("a number of bytes");
        let stat = read("memory.stat");
        let field = |name: &str| {
            number(stat.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).expect("a known field"))
        };
        // The figure for files includes the pages of tmpfs, which the kernel calls `shmem`.
        (number(&read(total)) + field("shmem")).saturating_sub(field(anonymous) + field(files))
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        // The process may have exited. If the cgroup cannot be removed now, `cluster down` removes it.
        let _ = fs::write(self.origin.join("cgroup.procs"), self.pid.to_string());
        let _ = fs::remove_dir(&self.directory);
    }
}
