//! What is shared, and when it is freed.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use downward_csi_driver::budget::Holder;
use downward_csi_driver::store::Error;

use super::support::{Container, enter_host, mount_points, target};
use super::*;

/// One page for the value, which both files share, and one for the metadata.
const SNAPSHOT_BYTES: u64 = 8192;

#[test]
fn an_old_snapshot_counts_until_its_last_container_exits() {
    enter_host();
    let driver = Driver::open(None, Limits { namespace_bytes: 2 * SNAPSHOT_BYTES, ..Limits::DEFAULT });
    let target = target("pod");
    let mut volume = driver.volume(&target, Refresh::OnRestart);
    rotate(&mut volume, "first");
    let container = Container::start(&target);
    rotate(&mut volume, "second");
    assert_eq!(driver.budget.held(Holder::Tmpfs), 2 * SNAPSHOT_BYTES);
    assert!(matches!(volume.install(snapshot("third"), pool("third")), Err(Error::Limit(_))));
    assert_eq!([value(&container.path("")), value(target.path())], ["first", "second"]);

    drop(container);
    until("the memory is free", || volume.install(snapshot("third"), pool("third")).is_ok());
    settle(&mut volume);
    assert_eq!(value(target.path()), "third");
    assert_eq!(mount_points("/run/work").len(), 3, "the workspace, one pool and its view");
}

#[test]
fn a_pod_that_ends_takes_its_own_files_from_the_pool() {
    enter_host();
    let driver = Driver::open(None, Limits::DEFAULT);
    let [stays, goes] = ["stays", "goes"].map(target);
    let [mut staying, mut going] = [&stays, &goes].map(|target| driver.volume(target, Refresh::OnRestart));
    rotate(&mut staying, "shared");
    rotate(&mut going, "shared");
    let file = |target: &Target| target.path().join("a").metadata().map(|found| (found.dev(), found.ino())).unwrap();
    assert_eq!(file(&stays), file(&goes));
    going.install(snapshot("its own"), pool("shared")).unwrap();
    settle(&mut going);

    going.remove().unwrap();
    assert_eq!(value(stays.path()), "shared");
    assert_eq!(driver.budget.held(Holder::Tmpfs), SNAPSHOT_BYTES);
}

#[test]
fn a_volume_leaves_a_pool_in_which_it_has_replaced_64_directories() {
    enter_host();
    let target = target("pod");
    let mut volume = Driver::open(None, Limits::DEFAULT).volume(&target, Refresh::OnRestart);
    let mut containers = Vec::new();
    for n in 0..66 {
        volume.install(snapshot(&n.to_string()), pool("the same")).unwrap();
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
    let (driver, target) = (Driver::open(None, Limits::DEFAULT), target("pod"));
    let mut volume = driver.volume(&target, Refresh::Live);
    let names = || fs::read_dir(target.path()).unwrap().map(|entry| entry.unwrap().file_name());
    let generations = || names().filter(|name| name.to_string_lossy().starts_with("..2")).count();
    let outcomes: Vec<_> = (0..20).map(|n| volume.install(snapshot(&n.to_string()), pool("")).unwrap()).collect();
    assert_eq!(outcomes, [[Outcome::Installed; 9].as_slice(), &[Outcome::Deferred; 11]].concat());
    assert_eq!(generations(), 9);

    settle(&mut volume);
    assert_eq!((generations(), value(target.path())), (1, "8".to_owned()));
    assert_eq!(driver.budget.held(Holder::Tmpfs), 3 * 4096);
}

#[test]
fn a_live_volume_at_the_limit_waits_for_its_own_generations_to_go() {
    enter_host();
    let driver = Driver::open(None, Limits { namespace_bytes: 6 * 4096, ..Limits::DEFAULT });
    let mut volume = driver.volume(&target("pod"), Refresh::Live);
    let outcomes = ["1", "2", "3"].map(|text| volume.install(snapshot(text), pool("")).unwrap());
    assert_eq!(outcomes, [Outcome::Installed, Outcome::Installed, Outcome::Deferred]);
    settle(&mut volume);
    assert_eq!(volume.install(snapshot("3"), pool("")).unwrap(), Outcome::Installed);
}
