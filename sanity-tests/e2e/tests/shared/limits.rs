//! The driver's limits on volumes and memory, and a source that changes too fast for the driver to follow each change.

use sanity_tests::*;

test_each_kind!(
    each_limit_of_a_volume_is_refused_by_name,
    a_full_namespace_does_not_affect_another_below_the_nodes_limit,
    a_refresh_over_a_limit_is_blocked_until_an_old_snapshot_is_freed,
);
test_each_swap!(soak_fast_changes_are_coalesced);

const KIB: usize = 1024;

#[track_caller]
fn assert_refused(rig: &Rig, volume: &Volume, code: Code, flag: &str) {
    let status = rig.try_publish(volume).unwrap_err();
    assert!(status.code() == code && status.message().contains(flag), "{status}");
    assert!(!volume.exists(""));
    rig.unpublish(volume);
}

fn each_limit_of_a_volume_is_refused_by_name(kind: Kind) {
    let rig =
        Rig::start(&["--max-attribute-bytes=200", "--max-objects=2", "--max-files=3", "--max-volume-bytes=10000"]);
    let ns = Namespace::new("limits");
    ns.allow(ACCOUNT, kind, &["three", "full", "one"]);
    ns.put(kind, "three", &[("a", ""), ("b", ""), ("c", "")]);
    ns.put(kind, "full", &[("key", "x".repeat(10_000))]);
    ns.put(kind, "one", &[("key", "x")]);
    let pod = rig.pod(&ns, "pod");
    let long = "one,".repeat(60);

    for mode in MODES {
        let volume = |objects| pod.volume("v", &[(kind.attribute, objects), ("refresh", mode)]);
        assert_refused(&rig, &volume(&long), Code::InvalidArgument, "--max-attribute-bytes");
        assert_refused(&rig, &volume("one, three, full"), Code::InvalidArgument, "--max-objects");
        assert_refused(&rig, &volume("three, one"), Code::ResourceExhausted, "--max-files");
        assert_refused(&rig, &volume("full, one"), Code::ResourceExhausted, "--max-volume-bytes");
        for at_the_limit in ["three", "full"].map(volume) {
            rig.publish(&at_the_limit);
            rig.unpublish(&at_the_limit);
        }
    }
    rig.wait_until_empty();
}

/// Each object is held twice, in the cache and in a tmpfs, and its volume costs about 55 KiB more.
fn a_full_namespace_does_not_affect_another_below_the_nodes_limit(kind: Kind) {
    let rig = Rig::start(&["--max-namespace-bytes=300000", "--max-node-bytes=560000"]);
    let namespaces = ["first", "second", "third"].map(Namespace::new);
    let [first, second, third] = namespaces.each_ref().map(|ns| {
        ns.allow(ACCOUNT, kind, &["a", "b"]);
        ns.put(kind, "a", &[("key", "a".repeat(100 * KIB))]);
        ns.put(kind, "b", &[("key", "b".repeat(100 * KIB))]);
        let pod = rig.pod(ns, "pod");
        ["a", "b"].map(|name| pod.volume(name, &[(kind.attribute, name)]))
    });
    let settle_below = |bytes| eventually("the memory is back", || rig.metrics().count("held_bytes", &[]) < bytes);

    rig.publish(&first[0]);
    assert_refused(&rig, &first[1], Code::ResourceExhausted, "--max-namespace-bytes");
    settle_below(270_000);
    rig.publish(&second[0]);
    assert_refused(&rig, &third[0], Code::ResourceExhausted, "--max-node-bytes");

    rig.unpublish(&first[0]);
    settle_below(270_000);
    rig.publish(&third[0]);
}

fn a_refresh_over_a_limit_is_blocked_until_an_old_snapshot_is_freed(kind: Kind) {
    let (rig, ns) = (Rig::start(&["--max-namespace-bytes=380000"]), Namespace::with_objects("held", &["db"]));
    let (path, value) = (kind.path("db", "key"), |letter: &str| letter.repeat(100 * KIB));
    ns.put(kind, "db", &[("key", value("a"))]);
    let pod = rig.pod(&ns, "pod");
    let volume = pod.volume("v", &[(kind.attribute, "db")]);
    rig.publish(&volume);
    let container = rig.container(&volume);
    ns.put(kind, "db", &[("key", value("b"))]);
    eventually("the first rotation fits", || volume.text(&path) == value("b"));

    ns.put(kind, "db", &[("key", value("c"))]);
    pod.wait_for_event("RefreshBlocked", &["--max-namespace-bytes"]);
    rig.publish(&volume);
    assert!(volume.text(&path) == value("b") && container.text(&path) == value("a"));

    drop(container);
    eventually("the second rotation fits", || volume.text(&path) == value("c"));
}

fn soak_fast_changes_are_coalesced(swap: &str) {
    const SIZE: usize = 4 * KIB;
    let (rig, ns) = (Rig::start(&["--swap", swap]), Namespace::with_objects("fast", &["db"]));
    let cells = rig.mount_cells(&rig.pod(&ns, "pod"), "db");
    let container = cells.container(&rig);
    let resident = || node::heap(rig.pid()) as usize;
    // Writes the objects as fast as the API server accepts the writes.
    let burst = |changes: usize| {
        in_parallel(KINDS, |kind| {
            (0..changes).for_each(|version| _ = ns.put(kind, "db", &[("key", format!("{version:SIZE$}"))]));
        });
        ns.put_both("db", &changes.to_string());
        cells.wait_for("db", &changes.to_string());
    };
    let check_bounds = || {
        let mounts = mounts(rig.pid(), "/").iter().filter(|mount| mount.is_the_drivers()).count();
        assert!(mounts <= 60, "{mounts} mounts");
        let held = rig.metrics().count("held_bytes", &[]) as usize;
        // Directories, inodes and `..meta` make a snapshot of one small file cost three times its size and more.
        assert!(held <= 200 * SIZE, "{held} bytes held");
        std::thread::sleep(std::time::Duration::from_millis(100));
    };

    burst(10);
    let (warm, changes) = (resident(), count(200, 3000));
    let (start, before) = (std::time::Instant::now(), rig.metrics().count("snapshots_total", &[]));
    meanwhile(check_bounds, || burst(changes));
    let (snapshots, took) = (rig.metrics().count("snapshots_total", &[]) - before, start.elapsed());
    println!("{changes} changes to each object in {took:?}: {snapshots} snapshots, {warm} to {} bytes", resident());
    // A slow machine only loosens this bound.
    assert!(snapshots <= 4 * 15 * (took.as_secs() + 1), "four volumes took {snapshots} snapshots in {took:?}");
    assert!(resident() < warm + 4 * KIB * KIB, "resident memory grew from {warm} to {}", resident());
    assert_eq!(container.values("db"), by_mode("v1", &changes.to_string(), "v1"));
    drop(container);
    cells.unpublish(&rig);
    rig.wait_until_empty();
}
