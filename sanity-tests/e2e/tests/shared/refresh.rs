//! What a running and a restarted container see in each refresh mode, on the real kubelet.

use sanity_tests::*;

/// The `subPath` mounts cover kubernetes#50345.
#[test]
fn a_container_keeps_its_snapshot_until_it_restarts() {
    let ns = Namespace::with_objects("rotation", &["db"]);
    let spec = CELLS.iter().fold(PodSpec::new("pod").cells("db", &[]), |spec, cell| {
        let name = cell.name();
        spec.sub_path(&name, &cell.kind.path("db", "key"), &format!("/file/{name}"))
            .sub_path(&name, &cell.kind.path("db", ""), &format!("/directory/{name}"))
            .mount(json!({"name": name, "mountPath": format!("/slave/{name}"), "mountPropagation": "HostToContainer"}))
    });
    let pod = ns.run(&spec.container("sidecar"));
    let check = |container: &Container, whole: [&str; 6], by_sub_path: [&str; 6]| {
        let read = |path: fn(Cell) -> String| CELLS.map(|cell| container.text(&path(cell)));
        assert_eq!(container.cells().values("db"), whole);
        assert_eq!(read(|cell| format!("/slave/{}/{}", cell.name(), cell.kind.path("db", "key"))), whole);
        assert_eq!(read(|cell| format!("/file/{}", cell.name())), by_sub_path);
        assert_eq!(read(|cell| format!("/directory/{}/key", cell.name())), by_sub_path);
    };
    let sidecar = pod.container("sidecar");

    for (old, new) in [("v1", "v2"), ("v2", "v3")] {
        ns.put_both("db", new);
        pod.targets().wait_for("db", new);
        check(&pod.main(), by_mode(old, new, "v1"), by_mode(old, old, "v1"));
        check(&pod.restart(), by_mode(new, new, "v1"), by_mode(new, new, "v1"));
    }

    // A generation that only `subPath` mounts use must outlast the pruning of the others.
    ns.put_both("db", "v4");
    pod.targets().wait_for("db", "v4");
    eventually_eq("the generation of v2 is deleted", 3, || crate::live::generations(&pod.target("live-secrets")).len());
    check(&sidecar, by_mode("v1", "v4", "v1"), ["v1"; 6]);

    let failures = pod.events().into_iter().filter(|event| event["reason"].as_str().unwrap().starts_with("Failed"));
    assert_eq!(failures.collect::<Vec<_>>(), [] as [Value; 0]);
    assert_eq!(pod.driver_events(), [] as [Value; 0], "an ordinary rotation posts no Event");
}

#[test]
fn a_change_of_owners_is_a_refresh_like_any_other() {
    let ns = Namespace::new("adopted");
    let spec = MODES.iter().fold(PodSpec::new("pod"), |spec, mode| {
        spec.volume(&mode.to_lowercase(), &[("owners", "direct"), ("refresh", mode)])
    });
    let pod = ns.run(&spec);
    let is_owned = |container: Container| {
        MODES.map(|mode| container.json(&format!("{}/owners/controller.json", mode.to_lowercase()))["name"] == "parent")
    };

    let uid = ns.put(CONFIG_MAP, "parent", &[("key", "")])["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": uid, "controller": true});
    api::patch(&pod.path(), &json!({"metadata": {"ownerReferences": [owner]}}));
    for volume in ["onrestart", "live"] {
        eventually_eq("the pod is adopted", json!([owner]), || pod.target(volume).json("owners/references.json"));
    }
    assert_eq!(is_owned(pod.main()), [false, true, false]);
    assert_eq!(is_owned(pod.restart()), [true, true, false]);
}

/// The mode `never` covers kubernetes#29791.
#[test]
fn the_last_good_snapshot_stays_whole_while_a_required_object_is_gone() {
    let ns = Namespace::with_objects("last-good", &["db", "tls", "extra"]);
    let pod = ns.run(&PodSpec::new("pod").cells("db, tls, extra?", &[]));
    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");

    ns.delete_both("db");
    pod.wait_until_blocked(4, "missing");
    ns.put_both("tls", "v2");
    for kind in KINDS {
        pod.wait_for_event("RefreshBlocked", &[kind.name, "db", "does not exist"]);
    }
    let restarted = pod.restart().cells();
    assert_eq!(restarted.values("db"), by_mode("v2", "v2", "v1"));
    assert_eq!(restarted.values("tls"), ["v1"; 6]);

    ns.put_both("db", "v3");
    pod.targets().wait_for("db", "v3");
    assert_eq!(pod.targets().values("tls"), by_mode("v2", "v2", "v1"));
    pod.wait_for_event("VolumeRecovered", &[]);

    // An optional object that goes or comes is an ordinary change.
    ns.delete_both("extra");
    pod.targets().wait_for("extra", "absent");
    ns.put_both("extra", "v2");
    pod.targets().wait_for("extra", "v2");
    assert_eq!(pod.restart().cells().values("extra"), by_mode("v2", "v2", "v1"));
}

#[test]
fn a_volume_never_goes_back_and_ignores_a_change_to_no_projected_byte() {
    let ns = Namespace::with_objects("ordered", &["db", "tick"]);
    let pod = ns.run(&PodSpec::new("pod").cells("db", &[]).volume("tick", &[("secrets", "db, tick")]));
    let targets = pod.targets();

    let mut newest = [1; 6];
    let observe = || {
        let seen = targets.values("db").map(|value| value[1..].parse::<u32>().unwrap());
        assert!(seen.iter().zip(newest).all(|(now, before)| *now >= before), "{newest:?} went back to {seen:?}");
        newest = seen;
        std::thread::sleep(std::time::Duration::from_millis(1));
    };
    meanwhile(observe, || {
        (2..=40).for_each(|version| _ = ns.put_both("db", &format!("v{version}")));
        targets.wait_for("db", "v40");
    });

    let snapshots = targets.snapshots();
    ns.put_both_in_set("db", "v40", "only the annotation is new");
    ns.put_both("tick", "v2");
    pod.target("tick").wait_for("secrets/tick/key", "v2");
    assert_eq!(pod.restart().cells().snapshots(), snapshots);
    assert_eq!(targets.values("db"), by_mode("v40", "v40", "v1"));
}

#[test]
fn only_a_matching_set_makes_a_snapshot() {
    let ns = Namespace::new("matched");
    ns.allow_both(ACCOUNT, &["key", "cert"]);
    ns.put_both_in_set("key", "v1", "1");
    ns.put_both_in_set("cert", "v1", "1");
    let spec = |name| PodSpec::new(name).cells("key, cert", &[("matchAnnotation", "example.com/set")]);
    let pair = |cells: Cells| (cells.values("key"), cells.values("cert"));
    let old = ns.run(&spec("old"));

    ns.put_both_in_set("key", "v2", "2");
    let new = ns.start(&spec("new"));
    old.wait_until_blocked(4, "unmatched");
    new.wait_until_blocked(6, "unmatched");
    old.wait_for_event("RefreshBlocked", &["example.com/set", "key", "cert"]);
    new.wait_for_event("VolumeWaiting", &["example.com/set", "key", "cert"]);
    let (key, cert) = pair(old.restart().cells());
    assert!(key == ["v1"; 6] && cert == key, "{key:?} {cert:?}");
    assert!(new.mounts().is_empty() && !new.has_started());

    ns.put_both_in_set("cert", "v2", "2");
    let (key, cert) = pair(new.main().cells());
    assert!(key == ["v2"; 6] && cert == key, "{key:?} {cert:?}");
    old.targets().wait_for("cert", "v2");
    assert_eq!(old.targets().values("key"), by_mode("v2", "v2", "v1"));

    // Two empty annotations do not count as a match.
    ns.put_both_in_set("key", "v3", "");
    ns.put_both_in_set("cert", "v3", "");
    old.wait_until_blocked(4, "unmatched");
    assert_eq!(old.restart().cells().values("key"), by_mode("v2", "v2", "v1"));
}
