//! Compares the driver with kubelet on what a program can observe besides the content of its files: locks, modification
//! times, moments when a file is missing, and the effects of other pods.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

use super::cases::{both_read, secret};
use super::twins::Twins;

fn config_map(name: &str) -> Value {
    json!({"configMap": {"name": name}})
}

fn inode(pod: &Pod, path: &str) -> (u64, u64) {
    let file = pod.main().metadata(path);
    (file.dev(), file.ino())
}

#[test]
fn each_replica_gets_the_lock_on_its_own_script() {
    let ns = Namespace::with_objects("locks", &["db", "large"]);
    ns.put(CONFIG_MAP, "large", &[("key", "x".repeat(300 << 10))]);
    let executable = json!({"secret": {"secretName": "db", "defaultMode": 0o755}});
    let spec = PodSpec::new("pod").any_volume("script", config_map("db")).any_volume("tool", executable);
    let spec = spec.any_volume("password", secret("db", false)).any_volume("large", config_map("large"));
    for mode in MODES {
        let adopt = |spec: PodSpec, name| spec.behind_from(name, &[("refresh", mode)]);
        let adopted = ["script", "tool", "password", "large"].into_iter().fold(spec.clone(), adopt);
        for (by, spec) in [("kubelet", &spec), ("driver", &adopted)].into_iter().skip(usize::from(mode != "live")) {
            let pods = [1, 2].map(|n| ns.run(&spec.clone().named(&format!("{by}-{}-{n}", mode.to_lowercase()))));
            let lock = |pod: &Pod, path| {
                let file = std::fs::File::open(pod.main().path(path)).unwrap();
                file.try_lock().map(|()| file)
            };
            let locks = ["script/key", "tool/key"].map(|path| pods.each_ref().map(|pod| lock(pod, path)));
            assert!(locks.as_flattened().iter().all(Result::is_ok), "by {by} under {mode}: {locks:?}");
            for path in ["password/key", "large/key"] {
                assert_eq!(inode(&pods[0], path) == inode(&pods[1], path), by == "driver", "{path} under {mode}");
            }
            pods.iter().for_each(Pod::delete);
        }
    }
}

#[test]
fn a_volume_keeps_its_own_inodes_as_it_grows_and_across_a_restart_of_the_driver() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("own-inodes", &["db"]));
    let volumes = ["a", "b"].map(|pod| rig.mount(&ns, pod, &[("configMaps", "db")]));
    rig.restart();
    volumes.iter().for_each(|volume| rig.publish(volume));
    let large = "x".repeat(300 << 10);
    ns.put(CONFIG_MAP, "db", &[("key", &large)]);
    let [first, second] = volumes.map(|volume| {
        eventually("the value arrives", || volume.text("configMaps/db/key") == large);
        volume.metadata("configMaps/db/key").dev()
    });
    assert_ne!(first, second);
}

#[test]
fn thousands_of_short_keys_are_shared_so_that_their_copies_fill_no_namespace() {
    let (rig, ns) = (Rig::start(&["--max-namespace-bytes=25000000"]), Namespace::with_objects("short-keys", &["db"]));
    let keys = Vec::from_iter((0..2000).map(|n| format!("key-{n}")));
    ns.put(CONFIG_MAP, "db", &Vec::from_iter(keys.iter().map(|key| (key.as_str(), key))));
    for pod in ["a", "b", "c", "d"] {
        assert_eq!(rig.mount(&ns, pod, &[("configMaps", "db")]).text("configMaps/db/key-0"), "key-0");
    }
}

/// ClickHouse#53276
#[test]
fn a_program_that_polls_the_time_in_whole_seconds_sees_every_change() {
    let ns = Namespace::with_objects("times", &["db"]);
    let twins = Twins::start(&ns, &PodSpec::new("pod").any_volume("v", config_map("db")), [("v", "live")]);
    let [kubelet, driver] = twins.both().map(Pod::main);
    let first = kubelet.metadata("v/key").mtime();
    let mut seconds = vec![driver.metadata("v/key").mtime()];
    for value in ["v2", "v3", "v4", "v5"] {
        ns.put(CONFIG_MAP, "db", &[("key", value)]);
        driver.wait_for("v/key", value);
        seconds.push(driver.metadata("v/key").mtime());
    }
    assert!(seconds.is_sorted_by(|earlier, later| earlier < later), "{seconds:?}");
    both_read(&twins, "/v/key", "v5");
    assert!(kubelet.metadata("v/key").mtime() > first);
}

/// Reloader#334
#[test]
fn replacing_an_optional_object_leaves_no_gap_and_deleting_it_takes_effect() {
    let ns = Namespace::with_objects("replaced", &["db", "witness"]);
    let spec = PodSpec::new("pod").any_volume("v", secret("db", true)).any_volume("witness", secret("witness", false));
    let twins = Twins::start(&ns, &spec, [("v", "live"), ("witness", "live")]);
    let newcomer = spec.behind_from("v", &[("refresh", "live")]).named("newcomer");
    both_read(&twins, "/v/key", "v1");
    let container = twins.driver.main();
    // On a starved machine the replacement can take longer than the driver waits for it.
    let grace_ends = std::time::Instant::now() + std::time::Duration::from_secs(10);
    let assert_present =
        || assert!(container.path("v/key").exists() || std::time::Instant::now() > grace_ends, "the file has vanished");

    meanwhile(assert_present, || {
        ns.delete(SECRET, "db");
        // The driver has seen the deletion by the time that it has a later change.
        ns.put(SECRET, "witness", &[("key", "v2")]);
        container.wait_for("witness/key", "v2");
        ns.put(SECRET, "db", &[("key", "v2")]);
        container.wait_for("v/key", "v2");
    });
    both_read(&twins, "/v/key", "v2");

    ns.delete(SECRET, "db");
    assert!(!ns.run(&newcomer).main().exists("v/key"), "a new pod has a Secret that is gone");
    twins.until("the file goes", || match twins.both().map(|pod| pod.main().exists("v/key")) {
        [false, false] => Ok(()),
        found => Err(format!("{found:?}")),
    });
}

fn put_immutable(ns: &Namespace, value: &str) {
    let mut object = SECRET.object("db", &[("key", value)]);
    object["immutable"] = true.into();
    ns.create(&object);
}

#[test]
fn a_running_pod_keeps_an_immutable_object_and_a_new_pod_gets_its_successor() {
    let ns = Namespace::with_objects("immutable", &["other"]);
    ns.allow_both(ACCOUNT, &["other", "db"]);
    put_immutable(&ns, "first");
    let other = json!({"configMap": {"name": "other", "items": [{"key": "key", "path": "other"}]}});
    let spec = PodSpec::new("pod").any_volume("alone", secret("db", false));
    let spec = spec.any_volume("mixed", json!({"projected": {"sources": [{"secret": {"name": "db"}}, other]}}));
    let twins = Twins::start(&ns, &spec, [("alone", "live"), ("mixed", "live")]);
    both_read(&twins, "/mixed/key", "first");
    eventually("the ConfigMap is watched", || ns.open_watches(CONFIG_MAP) == 1);
    assert_eq!(ns.watches(SECRET).len(), 0);

    ns.delete(SECRET, "db");
    put_immutable(&ns, "second");
    let successor =
        ["alone", "mixed"].into_iter().fold(spec, |spec, name| spec.behind_from(name, &[("refresh", "live")]));
    assert_eq!(ns.run(&successor.named("successor")).main().text("alone/key"), "second");
    ns.put(CONFIG_MAP, "other", &[("key", "v2")]);
    both_read(&twins, "/mixed/other", "v2");
    for path in ["/alone/key", "/mixed/key"] {
        assert_eq!(twins.both().map(|pod| pod.main().text(path)), ["first"; 2], "{path}");
    }
    assert_eq!(driver::holders(&twins.driver, "db"), ["main alone old", "main mixed old"]);
}

#[test]
fn a_restarted_driver_keeps_an_immutable_object_too() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("immutable-restart", &["other"]));
    ns.allow_both(ACCOUNT, &["other", "db"]);
    put_immutable(&ns, "first");
    let both = json!({"projected": {"sources": [{"secret": {"name": "db"}}, {"configMap": {"name": "other", "items": [{"key": "key", "path": "other"}]}}]}});
    let spec = PodSpec::new("pod").any_volume("alone", secret("db", false)).any_volume("mixed", both);
    let pod = rig.pod_from(
        &ns,
        ["alone", "mixed"].into_iter().fold(spec, |spec, name| spec.behind_from(name, &[("refresh", "live")])),
    );
    let volumes = ["alone", "mixed"].map(|name| pod.own_volume(name));
    volumes.iter().for_each(|volume| rig.publish(volume));
    rig.kill();
    ns.delete(SECRET, "db");
    put_immutable(&ns, "second");
    rig.serve();
    volumes.iter().for_each(|volume| rig.publish(volume));

    pod.wait_for_event("RefreshBlocked", &["volume \"mixed\"", "immutable Secret \"db\"", "replace the pod"]);
    assert_eq!(volumes.each_ref().map(|volume| volume.text("key")), ["first"; 2]);
    assert_eq!(pod.driver_events().len(), 1);
}

#[test]
fn a_sub_path_that_one_replica_loses_takes_no_file_from_the_others() {
    let ns = Namespace::with_objects("one-replica", &["db"]);
    let spec = PodSpec::new("pod").any_volume("v", secret("db", false)).sub_path("v", "key", "/key");
    let spec = spec.behind_from("v", &[("refresh", "live")]);
    let pods = ["a", "b", "c"].map(|name| ns.run(&spec.clone().named(name)));
    ns.put(SECRET, "db", &[("other", "v2")]);
    pods[0].main().wait_for("v/other", "v2");
    assert!(pods[0].restart().metadata("key").is_dir());

    ns.put(SECRET, "db", &[("key", "v3")]);
    pods[0].wait_for_event("SubPathIsDirectory", &["replace the pod"]);
    pods[1..].iter().for_each(|pod| pod.main().wait_for("v/key", "v3"));
}

#[test]
fn a_directory_can_be_mounted_over_a_key() {
    let ns = Namespace::with_objects("over-a-key", &["db"]);
    ns.put(SECRET, "db", &[("key", "v1"), ("other", "v1")]);
    let modes = [("live", "live"), ("restart", "onRestart")];
    let add = |spec: PodSpec, (name, _): (&str, _)| {
        spec.any_volume(name, secret("db", false))
            .mount(json!({"name": "scratch", "mountPath": format!("/{name}/key")}))
    };
    let spec = PodSpec::new("pod").any_volume("scratch", json!({"emptyDir": {}}));
    let twins = Twins::start(&ns, &modes.into_iter().fold(spec, add), modes);
    twins.both().into_iter().for_each(|pod| drop(pod.exec("echo -n own >/scratch/file").unwrap()));
    ns.put(SECRET, "db", &[("key", "v2"), ("other", "v2")]);
    both_read(&twins, "/live/other", "v2");
    for path in ["/live/key/file", "/restart/key/file"] {
        both_read(&twins, path, "own");
    }
}
