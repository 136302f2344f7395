//! Identical volumes mount the same directory. Removing one pod must not take that directory away from another pod.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

const DB: (&str, &str) = ("secrets", "db");
const KEY: &str = "secrets/db/key";

fn directory(files: &Files) -> (u64, u64) {
    let root = files.metadata("");
    (root.dev(), root.ino())
}

test_each_swap!(volumes_that_are_alike_mount_one_directory_through_rotations);

fn volumes_that_are_alike_mount_one_directory_through_rotations(swap: &str) {
    let (rig, ns) = (Rig::start(&["--swap", swap]), Namespace::with_objects("alike", &["db"]));
    ns.account("other");
    ns.allow_both("other", &["db"]);
    let [first, second] = ["first", "second"].map(|pod| rig.mount(&ns, pod, &[DB]));
    assert_eq!(directory(&first), directory(&second));
    // The Secret and the metadata take a page each.
    assert_eq!(rig.metrics().count("shared_saved_bytes", &[]), 2 * 4096);

    let other_account = rig.pod_from(&ns, PodSpec::new("account").account("other")).volume("v", &[DB]);
    rig.publish(&other_account);
    let others = [("refresh", "never"), ("shared", "false"), ("owners", "direct"), ("meta", "false")];
    for volume in others.map(|other| rig.mount(&ns, other.0, &[DB, other])).iter().chain([&other_account]) {
        assert_ne!(directory(volume), directory(&first));
    }

    for value in ["v2", "v3"] {
        ns.put(SECRET, "db", &[("key", value)]);
        [&first, &second].iter().for_each(|volume| volume.wait_for(KEY, value));
        assert_eq!(directory(&first), directory(&second));
    }
}

#[test]
fn a_later_pod_has_a_directory_that_names_the_version_it_read() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("later", &["db"]));
    rig.mount(&ns, "earlier", &[DB]);
    let mut same_data = SECRET.object("db", &[("key", "v1")]);
    same_data["metadata"]["labels"] = json!({"a": "b"});
    let version = ns.put_object(&same_data)["metadata"]["resourceVersion"].take();
    assert_eq!(rig.mount(&ns, "later", &[DB]).json("..meta/snapshot.json")["sources"][0]["resourceVersion"], version);
}

#[test]
fn a_shared_directory_goes_with_its_last_pod_whichever_driver_sees_each_end() {
    for restart_before in 0..=3 {
        let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("last-pod", &["db"]));
        // This volume keeps the pool's tmpfs mounted, so that the shared directory has to be deleted by itself.
        let bystander = rig.mount(&ns, "bystander", &[DB, ("owners", "direct")]);
        let volumes = ["a", "b", "c"].map(|pod| rig.mount(&ns, pod, &[DB]));
        let shared = rig.container(&volumes[0]);
        for (number, volume) in volumes.iter().enumerate() {
            if number == restart_before {
                rig.restart();
            }
            assert_eq!(shared.text(KEY), "v1", "{number} pods have ended");
            rig.unpublish(volume);
        }
        assert!(!shared.exists("secrets"), "with a restart before pod {restart_before}");
        assert_eq!(bystander.text(KEY), "v1");
    }
}

#[test]
fn a_container_keeps_a_directory_that_its_volume_has_left_when_the_last_volume_on_it_ends() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("left", &["db"]));
    let [staying, ending] = ["staying", "ending"].map(|pod| rig.mount(&ns, pod, &[DB]));
    let container = rig.container(&staying);
    rig.restart();
    rig.publish(&staying);
    ns.put(SECRET, "db", &[("key", "v2")]);
    staying.wait_for(KEY, "v2");

    assert_eq!(directory(&ending), directory(&container));
    rig.unpublish(&ending);
    assert_eq!(container.text(KEY), "v1");
}

#[test]
fn a_directory_carries_a_record_of_each_of_many_snapshots_that_are_held() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("many-held", &["db"]));
    let volume = rig.mount(&ns, "pod", &[DB]);
    let rotate = |version: usize| {
        let container = rig.container(&volume);
        ns.put(SECRET, "db", &[("key", version.to_string())]);
        volume.wait_for(KEY, &version.to_string());
        container
    };
    let held: Vec<_> = (0..20).map(rotate).collect();
    let mut names = vec![0; 64 << 10];
    let length = rustix::fs::listxattr(volume.path(""), &mut names[..]).unwrap();
    assert_eq!(String::from_utf8_lossy(&names[..length]).matches("predecessor").count(), held.len());
}
