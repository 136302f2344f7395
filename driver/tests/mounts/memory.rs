//! Tests of which memory volumes share, and when it is freed.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use downward_csi_driver::budget::Holder;
use downward_csi_driver::store::Error;

use super::support::{Container, enter_host, mount_points, target};
use super::*;

/// What a volume with one snapshot is charged, when it is alone in its tmpfs.
fn cost_of_one(refresh: Refresh) -> u64 {
    let driver = Driver::open(None, Limits::DEFAULT);
    let mut volume = driver.volume(&target("measured"), refresh);
    rotate(&mut volume, "first");
    let bytes = driver.budget.held(Holder::Tmpfs);
    volume.remove().expect("remove the volume");
    // Expect the pages of the value and the metadata, plus a little for the inodes and the tmpfs.
    let pages = if refresh == Refresh::Live { 3 } else { 2 } * 4096;
    assert!((pages + 4096..pages + 20_000).contains(&bytes), "{bytes}");
    bytes
}

#[test]
fn an_old_snapshot_counts_until_its_last_container_exits() {
    enter_host();
    let one = cost_of_one(Refresh::OnRestart);
    let driver = Driver::open(None, Limits { namespace_bytes: 2 * one, ..Limits::DEFAULT });
    let target = target("pod");
    let mut volume = driver.volume(&target, Refresh::OnRestart);
    rotate(&mut volume, "first");
    let container = Container::start(&target);
    rotate(&mut volume, "second");
    assert_eq!(driver.budget.held(Holder::Tmpfs), 2 * one);
    assert!(matches!(volume.put(snapshot("third"), pool("third")), Err(Error::Limit(_))));
    assert_eq!([value(&container.path("")), value(target.path())], ["first", "second"]);

    drop(container);
    until("the memory is free", || volume.put(snapshot("third"), pool("third")).is_ok());
    settle(&mut volume);
    assert_eq!(value(target.path()), "third");
    assert_eq!(mount_points("/run/work").len(), 3, "the workspace, one pool and its view");
}

#[test]
fn a_pod_that_ends_takes_its_own_files_from_the_pool() {
    enter_host();
    let one = cost_of_one(Refresh::OnRestart);
    let driver = Driver::open(None, Limits::DEFAULT);
    let [stays, goes] = ["stays", "goes"].map(target);
    let [mut staying, mut going] = [&stays, &goes].map(|target| driver.volume(target, Refresh::OnRestart));
    rotate(&mut staying, "shared");
    rotate(&mut going, "shared");
    let file = |target: &Target| target.path().join("a").metadata().map(|found| (found.dev(), found.ino())).unwrap();
    assert_eq!(file(&stays), file(&goes));
    going.put(snapshot("its own"), pool("shared")).unwrap();
    settle(&mut going);

    going.remove().unwrap();
    assert_eq!(value(stays.path()), "shared");
    assert_eq!(driver.budget.held(Holder::Tmpfs), one);
}

#[test]
fn a_volume_leaves_a_pool_in_which_it_has_replaced_64_directories() {
    enter_host();
    let target = target("pod");
    let mut volume = Driver::open(None, Limits::DEFAULT).volume(&target, Refresh::OnRestart);
    let mut containers = Vec::new();
    for n in 0..66 {
        volume.put(snapshot(&n.to_string()), pool("the same")).unwrap();
        settle(&mut volume);
        containers.push(Container::start(&target));
    }
    let devices: Vec<_> = containers.iter().map(|container| container.path("").metadata().unwrap().dev()).collect();
    assert_eq!(devices[..65].iter().collect::<HashSet<_>>().len(), 1);
    assert_ne!(devices[64], devices[65]);
    assert!(containers.iter().enumerate().all(|(n, container)| value(&container.path("")) == n.to_string()));
}

#[test]
fn a_live_volume_bounds_its_generations_and_deletes_them() {
    enter_host();
    let one = cost_of_one(Refresh::Live);
    let (driver, target) = (Driver::open(None, Limits::DEFAULT), target("pod"));
    let mut volume = driver.volume(&target, Refresh::Live);
    let names = || fs::read_dir(target.path()).unwrap().map(|entry| entry.unwrap().file_name());
    let generations = || names().filter(|name| name.to_string_lossy().starts_with("..2")).count();
    let outcomes: Vec<_> = (0..20).map(|n| volume.put(snapshot(&n.to_string()), pool("")).unwrap()).collect();
    assert_eq!(outcomes, [[Outcome::Installed; 9].as_slice(), &[Outcome::Deferred; 11]].concat());
    assert_eq!(generations(), 9);

    settle(&mut volume);
    assert_eq!((generations(), value(target.path())), (1, "8".to_owned()));
    assert_eq!(driver.budget.held(Holder::Tmpfs), one);
}

#[test]
fn a_live_volume_at_the_limit_waits_for_its_own_generations_to_go() {
    enter_host();
    let namespace_bytes = 2 * cost_of_one(Refresh::Live);
    let driver = Driver::open(None, Limits { namespace_bytes, ..Limits::DEFAULT });
    let mut volume = driver.volume(&target("pod"), Refresh::Live);
    let outcomes = ["1", "2", "3"].map(|text| volume.put(snapshot(text), pool("")).unwrap());
    assert_eq!(outcomes, [Outcome::Installed, Outcome::Installed, Outcome::Deferred]);
    settle(&mut volume);
    assert_eq!(volume.put(snapshot("3"), pool("")).unwrap(), Outcome::Installed);
}

#[test]
fn a_full_namespace_overdraws_only_while_no_restart_could_make_room() {
    enter_host();
    let one = cost_of_one(Refresh::OnRestart);
    let driver = Driver::open(None, Limits { namespace_bytes: 2 * one, ..Limits::DEFAULT });
    let targets = ["a", "b"].map(target);
    let [mut a, mut b] = targets.each_ref().map(|target| driver.volume(target, Refresh::OnRestart));
    rotate(&mut a, "a1");
    rotate(&mut b, "b1");
    let container = Container::start(&targets[0]);
    rotate(&mut a, "a2");
    assert!(matches!(b.put(snapshot("b2"), pool("b2")), Err(Error::Limit(_))));

    drop(container);
    until("the restart has made room", || b.put(snapshot("b2"), pool("b2")).is_ok());
    settle(&mut b);
    // At the limit, a change that keeps its pool key moves to a new pool, because the old snapshot could not otherwise
    // be freed.
    until("the old pool is freed", || b.put(snapshot("b3"), pool("b2")).is_ok());
    settle(&mut b);
    assert_eq!(targets.each_ref().map(|target| value(target.path())), ["a2", "b3"]);
    let larger = "x".repeat(5000);
    assert!(matches!(a.put(snapshot(&larger), pool(&larger)), Err(Error::Limit(_))), "growth needs room");
}

#[test]
fn a_deleted_live_file_counts_for_as_long_as_it_is_open() {
    enter_host();
    let one = cost_of_one(Refresh::Live);
    let (driver, target) = (Driver::open(None, Limits::DEFAULT), target("pod"));
    let mut volume = driver.volume(&target, Refresh::Live);
    rotate(&mut volume, &"x".repeat(1 << 20));
    let open = fs::File::open(target.path().join("a")).unwrap();
    volume.put(snapshot("small"), pool("")).unwrap();
    until("the generation is deleted", || volume.clean_up().is_ok() && open.metadata().unwrap().nlink() == 0);
    assert!(volume.clean_up().unwrap().is_some() && driver.budget.held(Holder::Tmpfs) > 1 << 20);

    drop(open);
    settle(&mut volume);
    assert_eq!(driver.budget.held(Holder::Tmpfs), one);
}

#[test]
fn a_pod_that_ends_takes_its_own_files_from_an_earlier_runs_pool() {
    enter_host();
    let [stays, goes] = ["stays", "goes"].map(target);
    let first = Driver::open(None, Limits::DEFAULT);
    let volumes = [(&stays, 10), (&goes, 1 << 20)].map(|(target, own)| {
        let mut both = snapshot("shared");
        both.tree.files.insert("own".to_owned(), snapshot(&"x".repeat(own)).tree.files["a"].clone());
        let mut volume = first.volume(target, Refresh::OnRestart);
        volume.put(both, pool("")).unwrap();
        volume
    });
    drop((volumes, first));

    let driver = Driver::open(None, Limits::DEFAULT);
    let mut staying = driver.volume(&stays, Refresh::OnRestart);
    settle(&mut staying);
    let pages = || nix::sys::statvfs::statvfs(stays.path()).map(|tmpfs| tmpfs.blocks() - tmpfs.blocks_free()).unwrap();
    assert!(pages() > 256 && driver.budget.held(Holder::Tmpfs) > 1 << 20);
    driver.store.remove(&goes).unwrap();
    assert!(pages() < 5 && driver.budget.held(Holder::Tmpfs) < 50_000);
    assert_eq!((value(stays.path()), fs::read(stays.path().join("own")).unwrap().len()), ("shared".to_owned(), 10));
}
