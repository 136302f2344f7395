//! What still works in a namespace, or on a node, that has no memory left.

use sanity_tests::*;

const KIB: usize = 1024;

/// Publishes volumes until not even the smallest fits. Gives the last refusal's message.
fn fill(rig: &Rig, ns: &Namespace) -> String {
    let pod = rig.pod(ns, "filler");
    let refusals = [100 * KIB, 10 * KIB, 0].map(|size| {
        let files = json!([{"path": "f", "content": "x".repeat(size)}]).to_string();
        // A `live` volume shares nothing, so each one takes more.
        let volume = |n| pod.volume(&format!("v{size}-{n}"), &[("files", &files), ("refresh", "live")]);
        (0..1000).find_map(|n| rig.try_publish(&volume(n)).err()).expect("a limit is reached")
    });
    let [.., last] = refusals;
    assert_eq!(last.code(), Code::ResourceExhausted, "{last}");
    last.message().to_owned()
}

#[test]
fn a_full_node_still_gives_a_namespace_a_small_volume() {
    let rig = Rig::start(&["--max-namespace-bytes=1048576", "--max-node-bytes=4194304"]);
    let greedy = [(); 5].map(|()| Namespace::new("greedy"));
    let [.., refusal] = greedy.each_ref().map(|ns| fill(&rig, ns));
    assert!(refusal.contains("--max-node-bytes"), "{refusal}");

    for mode in MODES {
        let modest = Namespace::new("modest");
        let volume = rig.mount(&modest, "pod", &[("owners", "chain"), ("refresh", mode)]);
        assert!(volume.exists("owners/top.json"));
    }
}

/// When the rotation comes no container holds an old snapshot, so there is nothing that a restart could free.
fn rotate_in_a_full_namespace(mode: &str) {
    let (rig, ns) = (Rig::start(&["--max-namespace-bytes=1048576"]), Namespace::with_objects("brim", &["db"]));
    let value = |letter: &str| letter.repeat(50 * KIB);
    ns.put(SECRET, "db", &[("key", value("a"))]);
    let volumes = ["a", "b", "c"].map(|pod| rig.mount(&ns, pod, &[("secrets", "db"), ("refresh", mode)]));
    let refusal = fill(&rig, &ns);
    assert!(refusal.contains("--max-namespace-bytes"), "{refusal}");

    for letter in ["b", "c", "d"] {
        // Containers start on each value, and stop once the next has come.
        let _containers = volumes.each_ref().map(|volume| rig.container(volume));
        ns.put(SECRET, "db", &[("key", value(letter))]);
        eventually_eq(&format!("the rotation to {letter} arrives"), [true; 3], || {
            volumes.each_ref().map(|volume| volume.text("secrets/db/key") == value(letter))
        });
    }
    eventually("the namespace is back within its limit", || rig.metrics().count("held_bytes", &[]) <= 1 << 20);
}

#[test]
fn a_full_namespace_that_holds_no_old_snapshot_takes_a_rotation() {
    rotate_in_a_full_namespace("onRestart");
}

#[test]
fn a_full_namespace_that_holds_no_old_generation_takes_a_live_rotation() {
    rotate_in_a_full_namespace("live");
}
