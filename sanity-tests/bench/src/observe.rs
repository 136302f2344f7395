//! Readings of the machine, of a process and of memory.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use sanity_tests::{Files, api, driver, node};

use crate::table::{Figure, Table};

pub fn target_dir() -> PathBuf {
    let this = std::env::current_exe().expect("this program's path");
    this.ancestors().nth(2).expect("a path under cargo's target directory").into()
}

pub fn release_image() -> PathBuf {
    target_dir().join("image/downward-csi.tar")
}

fn field(file: &str, name: &str) -> String {
    let text = fs::read_to_string(file).expect("read a file in /proc");
    let line = text.lines().find(|line| line.starts_with(name)).and_then(|line| line.split_once(':'));
    line.map_or("unknown", |(_, value)| value.trim()).to_owned()
}

fn bytes(file: &str, name: &str) -> u64 {
    field(file, name).trim_end_matches(" kB").parse::<u64>().expect("a size") * 1024
}

pub fn hardware() -> String {
    let node = &api::get("/api/v1/nodes/node-1")["status"]["nodeInfo"];
    let [kernel, kubelet, runtime] =
        ["kernelVersion", "kubeletVersion", "containerRuntimeVersion"].map(|key| api::text(&node[key]));
    format!(
        "{} cores of {}, {} GiB, Linux {kernel}, Kubernetes {kubelet}, {runtime}",
        std::thread::available_parallelism().expect("count the cores"),
        field("/proc/cpuinfo", "model name"),
        bytes("/proc/meminfo", "MemTotal").div_ceil(1 << 30),
    )
}

pub fn resident(pid: u32) -> u64 {
    bytes(&format!("/proc/{pid}/status"), "VmRSS")
}

pub fn peak_resident(pid: u32) -> u64 {
    bytes(&format!("/proc/{pid}/status"), "VmHWM")
}

pub fn open_files(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).expect("list a process's files").count()
}

/// The user and system time of all of the process's threads, those that have ended included.
pub fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).expect("read a file in /proc");
    // The fields after the command's name start with the third. The 14th and 15th count hundredths of a second.
    let (_, fields) = stat.rsplit_once(") ").expect("a command's name");
    let ticks: u64 = fields.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().expect("a number")).sum();
    Duration::from_millis(ticks * 10)
}

pub fn kubelet_pid() -> u32 {
    node::run(&["pgrep", "--exact", "kubelet"]).trim().parse().expect("one kubelet")
}

/// Estimates the kernel memory of the filesystems that hold `volumes`: their pages, superblocks and inodes.
pub fn kernel_memory(volumes: &[Files]) -> Figure {
    const TMPFS: u64 = 6 << 10;
    const INODE: u64 = 1000;
    let used = volumes.iter().map(|volume| {
        let stats = nix::sys::statvfs::statvfs(&volume.path("")).expect("measure a volume");
        let pages = (stats.blocks() - stats.blocks_free()) * stats.fragment_size();
        (volume.metadata("").dev(), TMPFS + pages + (stats.files() - stats.files_free()) * INODE)
    });
    Figure::kib(used.collect::<HashMap<_, _>>().values().sum())
}

pub fn idle_driver(table: &mut Table) {
    let image = release_image().metadata().expect("find the image");
    table.row("the image, uncompressed", Figure::kib(image.len()));
    table.row("resident memory, with no volumes", Figure::kib(resident(driver::container().pid)));
}
