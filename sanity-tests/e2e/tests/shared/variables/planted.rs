//! The driver writes the variables file as root, in a directory that belongs to the pod, so it must not trust what it
//! finds there. These tests act as both kubelet and the pod.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use sanity_tests::*;

/// A pod whose variable `KEY` has the Secret `db`, and its `emptyDir`, which is not mounted yet.
fn pod(rig: &Rig, ns: &Namespace, name: &str) -> (RigPod, Volume, Files) {
    let spec = PodSpec::new(name).variables("v", &[("KEY", "${secret:db/key}")], &[("secrets", "db")]);
    // An older API server refuses a `fileKeyRef`, which only kubelet would read.
    let pod = rig.pod_from(ns, spec.with_container(json!({"env": []})));
    let volume = pod.own_volume("v");
    let empty_dir = pod.on_host("volumes/kubernetes.io~empty-dir/v-env");
    fs::create_dir_all(empty_dir.path("")).unwrap();
    (pod, volume, empty_dir)
}

fn mount_tmpfs(rig: &Rig, pod: &RigPod) {
    let path = rig.kubelet_dir.join(format!("pods/{}/volumes/kubernetes.io~empty-dir/v-env", pod.uid));
    let flags = rustix::mount::MountFlags::empty();
    rig.on_host(|| rustix::mount::mount("tmpfs", &path, "tmpfs", flags, c"size=64k")).unwrap();
}

#[test]
fn nothing_is_written_or_mounted_until_kubelet_has_mounted_the_tmpfs() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("await-tmpfs", &["db"]));
    let (pod, volume, empty_dir) = pod(&rig, &ns, "web");
    std::thread::scope(|scope| {
        scope.spawn(|| rig.publish(&volume));
        pod.wait_for_event("VolumeWaiting", &["kubelet has not mounted the emptyDir \"v-env\""]);
        assert!(empty_dir.list("").is_empty() && rig.mounts().is_empty());
        mount_tmpfs(&rig, &pod);
    });
    assert_eq!((empty_dir.list(""), empty_dir.text("env")), (vec!["env".to_owned()], "KEY='v1'\n".to_owned()));
}

#[test]
fn what_is_planted_is_replaced_or_blocks_the_volume_and_is_never_followed() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("planted", &["db"]));
    let (pod, volume, empty_dir) = pod(&rig, &ns, "web");
    mount_tmpfs(&rig, &pod);
    rig.publish(&volume);
    let [outside, absent, sibling] = [rig.file("outside"), rig.file("absent"), empty_dir.path("sibling")];
    [&outside, &sibling].into_iter().for_each(|path| fs::write(path, "untouched").unwrap());
    let mut round = 1;
    let mut rotate = || {
        round += 1;
        ns.put(SECRET, "db", &[("key", format!("v{round}"))]);
        format!("v{round}")
    };
    let assert_replaced_by = |value: &str| {
        // Opening what was planted could block this test.
        eventually("the file is a plain one", || empty_dir.path("env").symlink_metadata().is_ok_and(|it| it.is_file()));
        empty_dir.wait_for("env", &format!("KEY='{value}'\n"));
        // The old snapshot covers the new one until the swap ends, which is after the variables are in place.
        volume.wait_for("secrets/db/key", value);
    };

    for name in ["env", "..env.new"] {
        let path = empty_dir.path(name);
        let plants: [&dyn Fn(); 5] = [
            &|| symlink(&outside, &path).unwrap(),
            &|| symlink(&absent, &path).unwrap(),
            &|| fs::hard_link(&sibling, &path).unwrap(),
            &|| mknod(&path, SFlag::S_IFIFO, Mode::all(), 0).unwrap(),
            &|| mknod(&path, SFlag::S_IFCHR, Mode::all(), makedev(1, 3)).unwrap(),
        ];
        for plant in plants {
            drop(fs::remove_file(&path));
            plant();
            assert_replaced_by(&rotate());
        }

        drop(fs::remove_file(&path));
        fs::create_dir_all(path.join("inner")).unwrap();
        let before = volume.text("secrets/db/key");
        let value = rotate();
        rig.wait_until_blocked(1, "invalid");
        assert_eq!(volume.text("secrets/db/key"), before, "the files stay with the variables");
        fs::remove_dir_all(&path).unwrap();
        assert_replaced_by(&value);
        rig.wait_until_blocked(0, "invalid");
    }

    // The file that was last replaced is freed only a moment later, so the tmpfs may have to be filled more than once.
    eventually("the volume is blocked", || {
        drop(fs::write(empty_dir.path("filler"), vec![0; 1 << 20]));
        rotate();
        pod.driver_events().iter().any(|event| api::text(&event["message"]).contains("No space left"))
    });
    assert_eq!(empty_dir.text("env"), format!("KEY='{}'\n", volume.text("secrets/db/key")));
    assert_eq!([&outside, &sibling].map(|path| fs::read_to_string(path).unwrap()), ["untouched"; 2]);
    assert!(!absent.exists());
}

#[test]
fn soak_a_mounted_volume_has_its_variables_whenever_the_driver_is_killed() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("killed-env", &["db"]));
    let mut random = fastrand::Rng::with_seed(13);
    for round in 0..count(12, 200) {
        let (pod, volume, empty_dir) = pod(&rig, &ns, &format!("web-{round}"));
        mount_tmpfs(&rig, &pod);
        let is_mounted = || volume.exists("secrets");
        // In each round, the driver is killed as soon as a randomly chosen step of the publish is visible.
        let has_got_there =
            [&(|| !empty_dir.list("").is_empty()) as &dyn Fn() -> bool, &|| volume.exists(""), &is_mounted];
        let has_got_there = random.choice(has_got_there).unwrap();
        std::thread::scope(|scope| {
            let publish = scope.spawn(|| drop(rig.try_publish(&volume)));
            while !has_got_there() && !publish.is_finished() {}
            rig.kill();
        });
        assert!(!is_mounted() || empty_dir.text("env") == "KEY='v1'\n");
        rig.serve();
        rig.publish(&volume);
        assert_eq!(empty_dir.text("env"), "KEY='v1'\n");
    }
}

#[test]
fn a_kubelet_that_is_too_old_is_named() {
    let (rig, ns) = (Rig::new(&[]), Namespace::with_objects("old-kubelet", &["db"]));
    let status = json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.2-eks-7"}}});
    api::patch(&format!("/api/v1/nodes/{}/status", rig.node), &status);
    rig.serve();
    let (pod, volume, empty_dir) = pod(&rig, &ns, "web");
    mount_tmpfs(&rig, &pod);
    let refusal = rig.try_publish(&volume).unwrap_err();
    assert!(refusal.message().contains("needs Kubernetes 1.35 or later, and this node's kubelet is 1.34"), "{refusal}");
    assert!(empty_dir.list("").is_empty());
}
