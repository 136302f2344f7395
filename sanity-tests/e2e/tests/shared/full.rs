//! What still works in a namespace, or on a node, that has no memory left.

use sanity_tests::*;

const KIB: usize = 1024;

/// Publishes volumes until not even the smallest fits. Returns the last refusal's message.
fn fill(rig: &Rig, ns: &Namespace) -> String {
    let pod = rig.pod(ns, "filler");
    let refusals = [100 * KIB, 10 * KIB, 0].map(|size| {
        let files = json!([{"path": "f", "content": "x".repeat(size)}]).to_string();
        // These volumes share nothing, so each takes more memory.
        let own = [("refresh", "live"), ("shared", "false")];
        let volume = |n| pod.volume(&format!("v{size}-{n}"), &[("files", &files), own[0], own[1]]);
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

fn value(letter: &str) -> String {
    letter.repeat(50 * KIB)
}

/// A namespace at its limit, in which three pods have the Secret `db`.
fn full_namespace(mode: &str) -> (Rig, Namespace, [Volume; 3]) {
    let (rig, ns) = (Rig::start(&["--max-namespace-bytes=1048576"]), Namespace::with_objects("brim", &["db"]));
    ns.put(SECRET, "db", &[("key", value("a"))]);
    let volumes = ["a", "b", "c"].map(|pod| rig.mount(&ns, pod, &[("secrets", "db"), ("refresh", mode)]));
    let refusal = fill(&rig, &ns);
    assert!(refusal.contains("--max-namespace-bytes"), "{refusal}");
    (rig, ns, volumes)
}

#[track_caller]
fn wait_for(volumes: &[Volume; 3], letter: &str) {
    eventually_eq(&format!("the rotation to {letter} arrives"), [true; 3], || {
        volumes.each_ref().map(|volume| volume.text("secrets/db/key") == value(letter))
    });
}

/// Rotates a Secret in a full namespace. No container holds an old snapshot at the time of a rotation, so a restart
/// could free nothing.
fn rotate_in_a_full_namespace(mode: &str) {
    let (rig, ns, volumes) = full_namespace(mode);
    for letter in ["b", "c", "d"] {
        // Containers start on each value, and stop once the next has come.
        let _containers = volumes.each_ref().map(|volume| rig.container(volume));
        ns.put(SECRET, "db", &[("key", value(letter))]);
        wait_for(&volumes, letter);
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

#[test]
fn a_full_namespace_that_holds_an_old_snapshot_is_blocked_until_its_containers_restart() {
    let (rig, ns, volumes) = full_namespace("onRestart");
    let containers = volumes.each_ref().map(|volume| rig.container(volume));
    ns.put(SECRET, "db", &[("key", value("b"))]);
    wait_for(&volumes, "b");
    ns.put(SECRET, "db", &[("key", value("c"))]);
    rig.wait_until_blocked(3, "limit");

    drop(containers);
    let _restarted = volumes.each_ref().map(|volume| rig.container(volume));
    wait_for(&volumes, "c");
}
