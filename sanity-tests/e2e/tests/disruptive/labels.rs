//! Changes to the node's topology, which every volume with `topology: all` would see.

use sanity_tests::*;

const RACK: &str = "example.topology.kubernetes.io/rack";

/// Covers kubernetes#123401. The pod has no Role, which covers kubernetes#40610.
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

#[test]
fn a_variable_waits_for_its_label_and_a_restart_gets_the_newest_with_no_driver_needs_kubernetes_1_35() {
    let _alone = alone();
    let ns = Namespace::new("label-variable");
    let (names, reference) = (MODES.map(str::to_lowercase), format!("${{label:{RACK}}}"));
    let add = |spec: PodSpec, (mode, name): (&&str, &String)| {
        spec.variables(name, &[(name, &reference)], &[("refresh", mode)])
    };
    let racks = |container: Container| names.each_ref().map(|name| container.variables()[name].clone());
    let _unlabel = node::Outage::until_dropped(|| node::label(RACK, None));
    let pod = ns.start(&MODES.iter().zip(&names).fold(PodSpec::new("pod"), add));
    pod.wait_for_event("VolumeWaiting", &[RACK]);
    driver::crash();
    pod.wait_until_blocked(3, "missing");
    assert!(!pod.has_started());

    node::label(RACK, Some("a"));
    assert_eq!(racks(pod.main()), ["a"; 3]);
    node::label(RACK, Some("b"));
    names[..2].iter().for_each(|name| pod.empty_dir(&format!("{name}-env")).wait_for("env", &format!("{name}='b'\n")));
    assert_eq!(racks(pod.main()), ["a"; 3]);

    let away = driver::hold();
    assert_eq!(racks(pod.restart()), ["b", "b", "a"]);
    node::label(RACK, Some("c"));
    drop(away);
    pod.empty_dir("live-env").wait_for("env", "live='c'\n");
}
