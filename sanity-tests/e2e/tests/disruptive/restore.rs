//! etcd is restored from a copy, and everything but the driver restarts.

use sanity_tests::node::Outage;
use sanity_tests::*;

const RACK: &str = "example.com/rack";
const RACK_FILE: &str = "topology/labels/example.com/rack";
/// More revisions than the API server uses up when it starts.
const GAP: u64 = 300;

/// Writes the Secret, and returns its resourceVersion, which is etcd's revision.
fn write(ns: &Namespace, secret: &str, value: &str) -> u64 {
    api::text(&ns.put(SECRET, secret, &[("key", value)])["metadata"]["resourceVersion"]).parse().unwrap()
}

/// Writes to a Secret that no volume names, until etcd has reached the revision.
fn advance_to(ns: &Namespace, revision: u64) {
    while write(ns, "unused", &fastrand::u64(..).to_string()) < revision {}
}

#[test]
fn after_a_restore_of_etcd_every_volume_catches_up_and_says_so() {
    let _alone = alone();
    let ns = Namespace::with_objects("restore", &["db", "reused"]);
    node::label(RACK, Some("a"));
    let _label = Outage::until_dropped(|| node::label(RACK, None));
    let spec = |name: &str, attributes: &[(&str, &str)]| {
        let volume = |spec: PodSpec, mode: &&str| {
            spec.volume(&mode.to_lowercase(), &[attributes, &[("refresh", mode)]].concat())
        };
        MODES.iter().fold(PodSpec::new(name), volume)
    };
    let sources = [("secrets", "db"), ("secrets", "reused"), ("topology", RACK)];
    let files = ["secrets/db/key", "secrets/reused/key", RACK_FILE];
    let pods = [0, 1, 2].map(|n| ns.start(&spec(["db", "reused", "label"][n], &[sources[n]])));
    pods.iter().for_each(|pod| drop(pod.main()));
    let wait_for = |values: [&str; 3]| {
        for ((pod, file), value) in pods.iter().zip(files).zip(values) {
            ["onrestart", "live"].iter().for_each(|volume| pod.target(volume).wait_for(file, value));
        }
    };
    etcd::back_up();

    // The restore will undo these writes. `db` and the label get revisions that the restored etcd has not reached.
    advance_to(&ns, write(&ns, "unused", "") + GAP);
    let reused_version = write(&ns, "reused", "undone");
    advance_to(&ns, reused_version + GAP);
    write(&ns, "db", "undone");
    node::label(RACK, Some("undone"));
    wait_for(["undone"; 3]);

    let driver_run = driver::container();
    let others = ["kubelet", "controllers", "scheduler"].map(node::hold);
    // The driver must not see `reused` between the restore and the write that gives it the same version again.
    let paused = node::pause(driver_run.pid);
    // The API server renews its own leases, and once in a while takes the very revision that is wanted.
    let is_version_reused = (0..5).any(|_| {
        etcd::restore();
        advance_to(&ns, reused_version - 1);
        write(&ns, "reused", "rewritten") == reused_version
    });
    assert!(is_version_reused);
    drop((paused, others));

    let new = ns.start(&spec("new", &[("secrets", "db, reused"), ("topology", RACK)]));
    for mode in MODES.map(str::to_lowercase) {
        assert_eq!(files.map(|file| new.main().dir(&mode).text(file)), ["v1", "rewritten", "a"], "{mode}");
    }
    wait_for(["v1", "rewritten", "a"]);
    for pod in &pods {
        pod.wait_for_event("VolumeRolledBack", &["restore of etcd"]);
    }

    ["db", "reused"].iter().for_each(|secret| _ = write(&ns, secret, "v2"));
    node::label(RACK, Some("b"));
    wait_for(["v2", "v2", "b"]);
    assert_eq!(driver::container().id, driver_run.id, "the driver has restarted");
    assert!(new.driver_events().iter().all(|event| event["reason"] != "VolumeRolledBack"));
}
