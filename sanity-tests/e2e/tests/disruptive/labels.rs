//! Changes to the node's topology, which every volume with `topology: all` would see.

use sanity_tests::*;

const RACK: &str = "example.topology.kubernetes.io/rack";

/// kubernetes#123401, and kubernetes#40610 for the pod with no Role.
#[test]
fn a_pod_waits_for_its_label_and_a_change_is_a_refresh_like_any_other() {
    let _alone = alone();
    let ns = Namespace::new("label");
    let (volumes, file) = (MODES.map(str::to_lowercase), format!("topology/labels/{RACK}"));
    let spec = MODES
        .iter()
        .zip(&volumes)
        .fold(PodSpec::new("pod"), |spec, (mode, name)| spec.volume(name, &[("topology", RACK), ("refresh", mode)]));
    let racks = |container: Container| volumes.each_ref().map(|name| container.dir(name).text(&file));
    let pod = ns.start(&spec);
    pod.wait_until_blocked(3, "missing");
    pod.wait_for_event("VolumeWaiting", &[RACK]);
    assert!(pod.mounts().is_empty() && !pod.has_started());

    node::label(RACK, Some("a"));
    assert_eq!(racks(pod.main()), ["a"; 3]);

    node::label(RACK, Some("b"));
    volumes[..2].iter().for_each(|name| pod.target(name).wait_for(&file, "b"));
    assert_eq!(racks(pod.main()), ["a", "b", "a"]);

    node::label(RACK, None);
    pod.wait_until_blocked(2, "missing");
    pod.wait_for_event("RefreshBlocked", &[RACK]);
    assert_eq!(racks(pod.restart()), ["b", "b", "a"]);
}
