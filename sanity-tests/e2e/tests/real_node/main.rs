//! Rotations in one namespace, on a node with systemd, cgroup v2 and the systemd cgroup driver. `make qemu` runs the
//! first test, reboots the node, and runs the second.
#![cfg(test)]

mod workloads;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use sanity_tests::*;

use self::workloads::{Pods, ROUTES};

const ON_CHANGE: &str = "downward.csi/on-change";

/// The file that passes the namespace's name and the first boot's ID from the first test to the second.
fn note() -> PathBuf {
    node::state().join("before-the-reboot")
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap()
}

fn step(what: &str) {
    eprintln!("{}: {what}", jiff::Timestamp::now().strftime("%T"));
}

fn rotate(ns: &Namespace, value: &str) {
    ns.put(SECRET, "db", &[("key", value)]);
}

fn on_change(ns: &Namespace, value: &str) {
    api::patch(&format!("/api/v1/namespaces/{}", ns.name), &json!({"metadata": {"labels": {ON_CHANGE: value}}}));
}

/// Waits until `holders` gives these states to the three adopted pods, and then to the containers of [`ROUTES`].
#[track_caller]
fn expect_states(ns: &Namespace, adopted: [&str; 3], routes: [&str; 5]) {
    let adopted_rows =
        ["live", "on-restart", "never"].iter().zip(adopted).map(|(name, state)| format!("{name} main {state}"));
    let other_rows = ROUTES.iter().zip(routes).map(|(container, state)| format!("routes {container} {state}"));
    let mut expected = Vec::from_iter(adopted_rows.chain(other_rows).map(|row| format!("deployment/{row}")));
    expected.sort();
    let status = i32::from(expected.iter().any(|row| !row.ends_with("current")));
    eventually("holders gives the states", || {
        // Under emulation, running `holders` with no pause would starve the runtime.
        std::thread::sleep(Duration::from_secs(5));
        let ran = ns.cli("holders secret/db -o json");
        let rows = if ran.code == 2 { Vec::new() } else { ran.columns(&["workload", "container", "state"]) };
        if rows == expected && ran.code == status { Ok(()) } else { Err(format!("{rows:#?}\n{}", ran.err)) }
    });
}

/// Waits until `holders` reports every container as `current`, and checks that each container really has the value.
#[track_caller]
fn expect_everywhere(ns: &Namespace, value: &str) -> Pods {
    expect_states(ns, ["current"; 3], ["current"; 5]);
    let pods = Pods::of(ns);
    assert_eq!((pods.adopted_values(), pods.other_values()), ([value; 3].map(Into::into), [value; 5].map(Into::into)));
    pods
}

/// Waits until the last workload has passed its trial, which may be after `holders` has reported every container as
/// `current`.
#[track_caller]
fn expect_complete_rotation(ns: &Namespace) {
    let path = ns.path("downward.csi/v1alpha1", "rotations/secret-db");
    eventually_eq("the Rotation is complete", "Complete", || {
        api::find(&path).unwrap_or_default()["status"]["phase"].take()
    });
}

fn expect_signal(pods: &Pods, value: &str) {
    let heard = format!("main HUP {value}");
    eventually("the signal has come after the files", || pods.live.main().signals().contains(&heard));
}

#[test]
fn before_a_reboot() {
    assert_eq!(fs::read_to_string("/proc/1/comm").unwrap(), "systemd\n");
    let ns = Namespace::new("real-node");
    rotate(&ns, "v1");
    workloads::create(&ns);

    step("each mode and each route is current, in a scope of systemd under its QoS class");
    let pods = expect_everywhere(&ns, "v1");
    for (pod, slice) in pods.adopted().into_iter().zip(["kubepods", "kubepods-burstable", "kubepods-besteffort"]) {
        let (container, uid) = (pod.main(), pod.uid.replace('-', "_"));
        let cgroup = fs::read_to_string(format!("/proc/{}/cgroup", container.pid)).unwrap();
        let scope = format!("/{slice}.slice/{slice}-pod{uid}.slice/cri-containerd-{}.scope\n", container.id);
        assert!(cgroup.starts_with("0::/") && cgroup.ends_with(&scope), "{cgroup}");
    }

    step("a rotation, with its signal");
    pods.live.listener("main");
    rotate(&ns, "v2");
    expect_signal(&pods, "v2");
    pods.routes.republish();
    expect_states(&ns, ["current", "old", "old"], ["old", "old", "old", "delivered", "old"]);
    assert_eq!(pods.adopted_values(), ["v2", "v1", "v1"]);
    assert_eq!(pods.other_values(), ["v1", "v1", "v1", "v2", "v1"]);

    step("a restart of kubelet, then a rotation and restarts of containers");
    let listener = pods.live.main().id;
    node::run(&["systemctl", "restart", "kubelet"]);
    rotate(&ns, "v3");
    expect_signal(&pods, "v3");
    eventually_eq("the new snapshot is ready", "v3", || pods.on_restart.target("v").text(workloads::KEY));
    pods.on_restart.restart();
    pods.never.restart();
    pods.routes.republish();
    expect_states(&ns, ["current", "current", "old"], ["old", "old", "old", "delivered", "old"]);
    assert_eq!((pods.adopted_values(), pods.live.main().id), (["v3", "v3", "v1"].map(Into::into), listener));

    step("automatic rollouts, of the two workloads that need one");
    on_change(&ns, "roll");
    let rolled = expect_everywhere(&ns, "v3");
    assert_eq!([&rolled.live.uid, &rolled.on_restart.uid], [&pods.live.uid, &pods.on_restart.uid]);
    expect_complete_rotation(&ns);

    step("a rotation that only the reboot will finish");
    on_change(&ns, "report");
    rotate(&ns, "v4");
    expect_signal(&rolled, "v4");
    assert_eq!(rolled.adopted_values(), ["v4", "v3", "v3"]);
    fs::write(note(), format!("{} {}", ns.name, boot_id())).unwrap();
    std::mem::forget(ns);
}

#[test]
fn after_the_reboot() {
    let note = fs::read_to_string(note()).expect("the other test must run first");
    let (name, first_boot) = note.split_once(' ').unwrap();
    assert_ne!(boot_id(), first_boot);
    let ns = Namespace::existing(name);

    step("every pod is back, with the newest value");
    let pods = expect_everywhere(&ns, "v4");

    step("a rotation finishes by itself");
    pods.live.listener("main");
    on_change(&ns, "roll");
    rotate(&ns, "v5");
    expect_signal(&pods, "v5");
    assert_eq!(expect_everywhere(&ns, "v5").live.uid, pods.live.uid);
    expect_complete_rotation(&ns);
}
