//! Comparisons with kubelet that need a fixed order of events, and that the random generator therefore avoids.

use std::os::unix::fs::MetadataExt;

use nix::sys::inotify::AddWatchFlags as Flags;
use sanity_tests::*;

use super::twins::Twins;
use super::view::Seen;
use crate::live::{drain, generations, inotify};

pub fn secret(name: &str, optional: bool) -> Value {
    json!({"secret": {"secretName": name, "optional": optional}})
}

/// Waits until `main` of both pods reads this text at the path.
#[track_caller]
pub fn both_read(twins: &Twins, path: &str, expected: &str) {
    twins.until(&format!("both pods read {expected:?} at {path}"), || {
        let texts = twins.both().map(|pod| std::fs::read_to_string(pod.main().path(path)).unwrap_or_default());
        if texts == [expected; 2] { Ok(()) } else { Err(format!("{texts:?}")) }
    });
}

#[test]
fn a_required_object_or_key_holds_the_pod_back_and_its_loss_keeps_the_last_files() {
    let ns = Namespace::with_objects("required", &["other"]);
    ns.allow_both(ACCOUNT, &["db", "other"]);
    let item = json!({"name": "db", "items": [{"key": "key", "path": "db"}]});
    let sources = json!({"projected": {"sources": [{"configMap": item}, {"secret": {"name": "other"}}]}});
    let spec = PodSpec::new("pod").any_volume("v", sources).any_volume("witness", secret("other", false));
    let twins = Twins::start(&ns, &spec, [("v", "live"), ("witness", "live")]);
    twins
        .driver
        .wait_for_event("VolumeWaiting", &["ConfigMap \"db\" does not exist", "optional: true in the built-in"]);
    ns.put(CONFIG_MAP, "db", &[("another", "v1")]);
    twins.driver.wait_for_event("VolumeWaiting", &["the key \"key\" of ConfigMap \"db\" does not exist"]);
    assert!(twins.both().iter().all(|pod| !pod.has_started()));
    ns.put(CONFIG_MAP, "db", &[("key", "v1")]);
    both_read(&twins, "/v/db", "v1");

    ns.put(CONFIG_MAP, "db", &[("another", "v2")]);
    twins.driver.wait_for_event("RefreshBlocked", &["does not exist"]);
    ns.put(SECRET, "other", &[("key", "v2")]);
    both_read(&twins, "/witness/key", "v2");
    twins.agree_on("/v");
    both_read(&twins, "/v/key", "v1");
}

/// kubernetes#54514
#[test]
fn a_sub_path_that_is_absent_is_a_directory_and_stays_one_when_the_file_comes() {
    let ns = Namespace::new("sub-path-comes");
    ns.allow(ACCOUNT, SECRET, &["db"]);
    let modes = [("live", "live"), ("restart", "onRestart")];
    let add = |spec: PodSpec, (name, _): (&str, _)| {
        spec.any_volume(name, secret("db", true)).sub_path(name, "key", &format!("/{name}-key"))
    };
    let twins = Twins::start(&ns, &modes.into_iter().fold(PodSpec::new("pod"), add), modes);
    let assert_directories = || {
        for path in ["/live-key", "/restart-key", "/live/key", "/restart/key"] {
            assert_eq!(Vec::from_iter(twins.agree_on(path).into_values()), [Seen::Directory], "{path}");
        }
    };
    assert_directories();

    ns.put(SECRET, "db", &[("key", "v1"), ("other", "v1")]);
    for (name, _) in modes {
        twins.driver.wait_for_event("SubPathIsDirectory", &[&format!("{name:?}"), "\"key\"", "replace the pod"]);
    }
    both_read(&twins, "/live/other", "v1");
    in_parallel(twins.both(), Pod::restart);
    assert_directories();
    both_read(&twins, "/restart/other", "v1");

    // The pod that replaces it gets the file.
    let spec = add(PodSpec::new("new"), modes[0]).behind_from("live", &[("refresh", "live")]);
    assert_eq!(ns.run(&spec).main().text("/live-key"), "v1");
    assert_directories();
}

/// Each failed start doubles kubelet's back-off, which the test cluster can cap only from 1.32.
#[test]
fn a_sub_path_whose_file_goes_is_a_directory_only_after_a_start_without_it_needs_kubernetes_1_32() {
    let ns = Namespace::with_objects("sub-path-goes", &["db"]);
    let spec = PodSpec::new("pod").any_volume("v", secret("db", true)).sub_path("v", "key", "/key");
    let twins = Twins::start(&ns, &spec, [("v", "live")]);
    both_read(&twins, "/key", "v1");
    let remove_key = |value| {
        ns.put(SECRET, "db", &[("other", value)]);
        both_read(&twins, "/v/other", value);
        assert!(!twins.agree_on("/v").contains_key("key"));
    };

    remove_key("v2");
    ns.put(SECRET, "db", &[("key", "v3")]);
    both_read(&twins, "/v/key", "v3");
    in_parallel(twins.both(), Pod::restart);
    both_read(&twins, "/key", "v3");

    remove_key("v4");
    in_parallel(twins.both(), Pod::restart);
    assert_eq!(Vec::from_iter(twins.agree_on("/key").into_values()), [Seen::Directory]);

    // The file must not come back, or the container could never start again.
    ns.put(SECRET, "db", &[("key", "v5"), ("other", "v5")]);
    twins.driver.wait_for_event("SubPathIsDirectory", &["replace the pod"]);
    both_read(&twins, "/v/other", "v5");
    assert!(twins.driver.restart().metadata("/key").is_dir());
}

#[test]
fn a_watcher_of_a_shared_live_volume_sees_what_it_would_from_kubelet() {
    let ns = Namespace::with_objects("watcher", &["db"]);
    let spec = PodSpec::new("pod").any_volume("v", secret("db", false));
    let twins = Twins::start(&ns, &spec, [("v", "live")]);
    let neighbour = ns.run(&spec.behind_from("v", &[("refresh", "live")]));
    let inode = |pod: &Pod| {
        let file = pod.main().metadata("/v/key");
        (file.dev(), file.ino())
    };
    assert_eq!(inode(&twins.driver), inode(&neighbour));

    let steps: [&[_]; 3] = [&[("key", "v2")], &[("key", "v3"), ("new", "v3")], &[("key", "v4")]];
    for data in steps {
        let watchers = twins.both().map(|pod| {
            let (volume, watcher) = (pod.main().dir("v"), inotify());
            let directory = watcher.add_watch(&volume.path(""), Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE);
            watcher.add_watch(&volume.path("key"), Flags::IN_DELETE_SELF | Flags::IN_MODIFY).unwrap();
            (volume, watcher, directory.unwrap())
        });
        if data.len() == 2 {
            neighbour.delete();
            neighbour.wait_until_gone();
        }
        ns.put(SECRET, "db", data);
        both_read(&twins, "/v/key", data[0].1);
        let [kubelet, driver] = watchers.map(|(volume, watcher, directory)| {
            eventually_eq("the old generation is deleted", 1, || generations(&volume).len());
            let events = drain(&watcher).into_iter().map(|event| {
                let name = event.name.unwrap_or_default().into_string().unwrap();
                let name = if name.starts_with("..2") { "a generation".to_owned() } else { name };
                format!("{:?} of {}", event.mask, if event.wd == directory { &name } else { "the file" })
            });
            events.collect::<Vec<_>>()
        });
        assert!(kubelet.iter().any(|event| event.contains("IN_DELETE_SELF")), "{kubelet:?}");
        assert_eq!(driver, kubelet);
    }
}
