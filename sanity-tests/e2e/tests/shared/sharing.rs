//! Many pods share one watch and one copy of an object, and the memory is freed when they no longer need it.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use nix::sys::inotify::AddWatchFlags;
use sanity_tests::*;

use crate::live::{drain, generations, inotify};

fn inode(files: &Files, path: &str) -> (u64, u64) {
    let file = files.metadata(path);
    (file.dev(), file.ino())
}

#[test]
fn soak_twenty_pods_share_one_watch_and_one_inode_through_rotations() {
    let ns = Namespace::with_objects("twenty", &["db"]);
    ns.account("other");
    ns.allow_both("other", &["db"]);
    let start = |index: usize, modes: &[&str]| {
        let spec = PodSpec::new(&format!("p{index}")).account([ACCOUNT, "other"][index % 2]);
        ns.start(&modes.iter().fold(spec, |spec, mode| {
            // A small ConfigMap is shared only on request.
            let shared = ("shared", if *mode == "live" { "false" } else { "true" });
            spec.volume(&mode.to_lowercase(), &[("secrets", "db"), ("configMaps", "db"), ("refresh", mode), shared])
        }))
    };
    let pods: Vec<_> = (0..20).map(|index| start(index, &["onRestart", "live"])).collect();
    let containers: Vec<_> = pods.iter().map(Pod::main).collect();
    eventually_eq("the watches are open", [1, 1], || KINDS.map(|kind| ns.open_watches(kind)));
    let never = start(20, &["never"]);
    for path in KINDS.map(|kind| kind.path("db", "key")) {
        let inodes = |volume| -> HashSet<_> { containers.iter().map(|c| inode(&c.dir(volume), &path)).collect() };
        assert_eq!(inodes("onrestart"), [inode(&never.main().dir("never"), &path)].into());
        assert_eq!(inodes("live").len(), 20);
    }
    assert_eq!(KINDS.map(|kind| ns.watches(kind).len()), [1, 1]);

    // The kernel ends an inotify watch when it frees the file, by itself or with its whole tmpfs.
    let (kernel, mut alive) = (inotify(), HashSet::new());
    let mut follow = |files: Option<Files>| {
        alive.extend(
            files.map(|files| kernel.add_watch(&files.path("secrets/db/key"), AddWatchFlags::IN_DELETE_SELF).unwrap()),
        );
        for event in drain(&kernel).iter().filter(|event| event.mask.contains(AddWatchFlags::IN_IGNORED)) {
            alive.remove(&event.wd);
        }
        alive.len()
    };
    follow(Some(pods[0].target("onrestart")));
    let (rotations, reads) = (count(10, 1000), ns.requests().len());
    for version in 2..rotations + 2 {
        let (kind, value) = (KINDS[version % 2], format!("v{version}"));
        ns.put(kind, "db", &[("key", &value)]);
        pods.iter().for_each(|pod| pod.target("onrestart").wait_for(&kind.path("db", "key"), &value));
        follow(Some(pods[0].target("onrestart")));
    }
    let reads = ns.requests()[reads..].iter().filter(|request| request.verb != "watch").count();
    assert!(reads <= rotations * 2 * 2, "{reads} reads for {rotations} rotations and two accounts");
    println!("{rotations} rotations, {reads} reads");
    let newest: HashSet<_> = pods.iter().map(|pod| inode(&pod.target("onrestart"), "secrets/db/key")).collect();
    assert_eq!(newest.len(), 1);
    eventually_eq("only the first and the newest snapshot are in memory", 2, || follow(None));
    for (pod, container) in pods.iter().zip(&containers) {
        assert_eq!(container.text("onrestart/secrets/db/key"), "v1");
        assert_eq!(pod.mounts().len(), 2);
        eventually_eq("one live generation is left", 1, || generations(&container.dir("live")).len());
    }

    pods.iter().chain([&never]).for_each(Pod::delete);
    pods.iter().chain([&never]).for_each(Pod::wait_until_gone);
    eventually_eq("every snapshot is freed", 0, || follow(None));
    eventually_eq("the watches are closed", [0, 0], || KINDS.map(|kind| ns.open_watches(kind)));
}

#[test]
fn a_hundred_live_volumes_hold_one_copy_unless_they_ask_for_their_own() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("one-copy", &["db"]));
    let write = |byte: &str| drop(ns.put(SECRET, "db", &[("key", byte.repeat(500 << 10))]));
    write("a");
    let live = [("secrets", "db"), ("refresh", "live")];
    let pods = [0, 1, 2, 3].map(|index| rig.pod(&ns, &format!("p{index}")));
    let volumes = Vec::from_iter((0..100).map(|index| pods[index % 4].volume(&format!("v{index}"), &live)));
    volumes.iter().for_each(|volume| rig.publish(volume));
    let copies = || HashSet::<_>::from_iter(volumes.iter().map(|volume| inode(volume, "secrets/db/key"))).len();
    let held = rig.metrics().count("held_bytes", &[("holder", "tmpfs")]);
    assert!(copies() == 1 && (500 << 10..1 << 20).contains(&held), "{} copies in {held} bytes", copies());

    write("b");
    volumes[0].wait_for("secrets/db/key", &"b".repeat(500 << 10));
    assert_eq!(copies(), 1);
    let own = rig.mount(&ns, "own", &[live[0], live[1], ("shared", "false")]);
    assert_ne!(inode(&own, "secrets/db/key").0, inode(&volumes[0], "secrets/db/key").0);
}

test_each_kind!(files_are_shared_only_within_a_namespace_and_with_equal_access);

fn files_are_shared_only_within_a_namespace_and_with_equal_access(kind: Kind) {
    let rig = Rig::start(&[]);
    let [here, there] = ["here", "there"].map(|prefix| Namespace::with_objects(prefix, &["db"]));
    let mount = |ns, pod, more: &[_]| {
        inode(
            &rig.mount(ns, pod, &[&[(kind.attribute, "db"), ("shared", "true")], more].concat()),
            &kind.path("db", "key"),
        )
    };
    let first = mount(&here, "first", &[]);
    assert_eq!(mount(&here, "with-owners", &[("owners", "direct")]), first);
    assert_ne!(mount(&here, "mode", &[("mode", "0600")]), first);
    assert_ne!(mount(&here, "uid", &[("uid", "7")]), first);
    assert_ne!(mount(&here, "gid", &[("gid", "7")]), first);
    assert_ne!(mount(&there, "first", &[]).0, first.0);
    assert_eq!(rig.metrics().count("cached_objects", &[]), 2);
}

/// secret-operator#169
#[test]
fn churn_with_failing_publishes_leaves_nothing() {
    let (rig, ns) = (Rig::start(&["--max-files", "4"]), Namespace::with_objects("churn", &["db", "wide"]));
    for kind in KINDS {
        ns.put(kind, "wide", &["a", "b", "c", "d", "e"].map(|key| (key, "")));
    }
    in_parallel(0..4, |worker| {
        for index in (worker..100).step_by(4) {
            let (pod, cell) = (rig.pod(&ns, &format!("p{index}")), CELLS[index % 6]);
            let objects = ["db", "db", "db", "db, wide", "db, Bad_Name"][index % 5];
            let volume = pod.volume("v", &[(cell.kind.attribute, objects), ("refresh", cell.mode)]);
            match rig.try_publish(&volume).map_err(|status| status.code()) {
                Ok(()) => assert_eq!(objects, "db"),
                // Kubelet sends no unpublish after this error code.
                Err(Code::InvalidArgument) if objects.contains("Bad") => continue,
                Err(code) => assert_eq!((code, objects), (Code::ResourceExhausted, "db, wide")),
            }
            if index % 10 == 0 {
                ns.put_both("db", &index.to_string());
            }
            pod.delete();
            rig.unpublish(&volume);
        }
    });
    rig.wait_until_empty();
    eventually_eq("the watches are closed", [0, 0], || KINDS.map(|kind| ns.open_watches(kind)));
}
