//! Tests of what a container sees when it starts, and while it runs.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::{fs, io, thread};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::support::{self, Container, KUBELET_DIR, enter_host, mount_points, propagate, target};
use super::*;

/// Mounts the volume as runc does: in a new mount namespace that receives the host's mounts, with a recursive bind of
/// the target. Returns the value that the container reads.
fn start_container(target: &Target) -> String {
    let start = || {
        unshare(CloneFlags::CLONE_NEWNS).expect("unshare");
        propagate("/", MsFlags::MS_REC | MsFlags::MS_SLAVE);
        let flags = MsFlags::MS_BIND | MsFlags::MS_REC;
        mount(Some(target.path()), "/run/container", None::<&str>, flags, None::<&str>).expect("bind the target");
        propagate("/run/container", MsFlags::MS_REC | MsFlags::MS_PRIVATE);
        value(Path::new("/run/container"))
    };
    thread::scope(|scope| scope.spawn(start).join()).expect("a container failed to start")
}

fn every_start_is_whole(swap: SwapMethod) {
    enter_host();
    fs::create_dir("/run/container").expect("make a directory");
    let (target, done) = (target("pod"), AtomicBool::new(false));
    let (mounted, first_mount) = mpsc::channel();
    let seen = thread::scope(|scope| {
        scope.spawn(|| {
            // Give the driver its own mount namespace, as it has in its container.
            unshare(CloneFlags::CLONE_NEWNS).expect("unshare");
            let mut volume = Driver::open(Some(swap), Limits::DEFAULT).volume(&target, Refresh::OnRestart);
            rotate(&mut volume, "0");
            drop(mounted);
            (1..).take_while(|_| !done.load(Ordering::Relaxed)).for_each(|n| rotate(&mut volume, &n.to_string()));
        });
        let starts = scope.spawn(|| {
            first_mount.into_iter().for_each(|()| {});
            let starts = (0..support::setting("STARTS", 10_000)).map(|_| start_container(&target).parse::<u64>());
            starts.collect::<Result<Vec<_>, _>>().expect("a number in each snapshot")
        });
        let seen = starts.join();
        done.store(true, Ordering::Relaxed);
        seen.expect("every container starts")
    });
    assert!(seen.is_sorted(), "a container got an older snapshot than the one before it");
    let snapshots = seen.iter().collect::<HashSet<_>>().len();
    assert!(snapshots > seen.len() / 100, "{snapshots} snapshots are too few to show anything");
    assert_eq!(mount_points(target.path()).len(), 1);
    println!("{} starts saw {snapshots} snapshots", seen.len());
}

#[test]
fn every_start_is_whole_during_constant_swaps_by_plain_mounts() {
    every_start_is_whole(SwapMethod::Tuck);
}

#[test]
fn every_start_is_whole_during_constant_swaps_beneath_needs_linux_6_5() {
    every_start_is_whole(SwapMethod::Beneath);
}

#[test]
fn the_fastest_method_is_beneath_from_linux_6_5() {
    enter_host();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split(['.', '-']).take(2).map(|part| part.parse().unwrap()).collect();
    let expected = if version >= vec![6, 5] { SwapMethod::Beneath } else { SwapMethod::Tuck };
    assert_eq!(Driver::open(None, Limits::DEFAULT).store.swap_method(), expected);
    assert_eq!(mount_points("/run/work").len(), 1, "the trial left a mount");
}

fn a_volume_is_read_only_and_hardened_after_every_kind_of_mount(swap: SwapMethod) {
    enter_host();
    for (pod, refresh) in [("on-restart", Refresh::OnRestart), ("live", Refresh::Live)] {
        let target = target(pod);
        // The second driver takes over from the first.
        for text in ["first", "second"] {
            let mut volume = Driver::open(Some(swap), Limits::DEFAULT).volume(&target, refresh);
            volume.put(snapshot(text), pool(text)).expect("install");
            volume.clean_up().expect("clean up");
            assert_eq!(value(target.path()), text);
            let flags = statvfs(target.path()).expect("examine the mount").flags();
            assert!(flags.contains(FsFlags::ST_RDONLY | FsFlags::ST_NOSUID | FsFlags::ST_NODEV), "{flags:?}");
            let written = fs::write(target.path().join("a"), "").map_err(|error| error.kind());
            assert_eq!(written, Err(io::ErrorKind::ReadOnlyFilesystem));
        }
    }
}

#[test]
fn a_volume_is_read_only_and_hardened_after_plain_mounts() {
    a_volume_is_read_only_and_hardened_after_every_kind_of_mount(SwapMethod::Tuck);
}

#[test]
fn a_volume_is_read_only_and_hardened_after_mounts_beneath_needs_linux_6_5() {
    a_volume_is_read_only_and_hardened_after_every_kind_of_mount(SwapMethod::Beneath);
}

#[test]
fn a_container_cannot_reach_its_neighbours_in_the_pool() {
    enter_host();
    let (driver, targets) = (Driver::open(None, Limits::DEFAULT), ["one", "two"].map(target));
    let mut volumes = targets.each_ref().map(|target| driver.volume(target, Refresh::OnRestart));
    volumes.iter_mut().for_each(|volume| rotate(volume, "shared"));
    let container = Container::start(&targets[0]);
    let mut above: Vec<_> =
        fs::read_dir(container.path("..")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    above.sort();
    assert_eq!(above, ["..meta", "a", "d"]);
}

#[test]
fn the_driver_refuses_a_kubelet_directory_that_is_not_shared() {
    enter_host();
    propagate(KUBELET_DIR, MsFlags::MS_PRIVATE);
    let refusal = Store::open(&support::config(None), Budget::new(Limits::DEFAULT), &Metrics::default()).err().unwrap();
    assert!(refusal.to_string().contains("mountPropagation: Bidirectional"), "{refusal}");
}
