//! What the driver can do with a built-in volume as a source, beyond what kubelet does. The module `oracle` tests what
//! the two must have in common.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

fn with_secret(pod: &str, attributes: &[(&str, &str)]) -> PodSpec {
    let source = json!({"secret": {"secretName": "db", "optional": true, "defaultMode": 0o400}});
    PodSpec::new(pod).any_volume("v", source).behind_from("v", attributes)
}

#[test]
fn entries_and_references_take_files_from_built_in_volumes_and_follow_them() {
    let ns = Namespace::with_objects("composed", &["db"]);
    let files =
        "- {path: copy, volume: v, mode: 0444}\n- {path: url, content: '${volume:v/key|json} ${volume:pod/tier}'}";
    let tier = json!({"path": "tier", "fieldRef": {"fieldPath": "metadata.labels['tier']"}});
    let spec = with_secret("pod", &[])
        .any_volume("pod", json!({"downwardAPI": {"items": [tier]}}))
        .volume("composed", &[("files", files), ("refresh", "live")])
        .with_spec(json!({"securityContext": {"fsGroup": 2000}}));
    let pod = ns.run(&spec);
    let container = pod.main();
    let access = |path| {
        (container.metadata(path).mode() & 0o7777, container.metadata(path).uid(), container.metadata(path).gid())
    };
    assert_eq!(["v/key", "composed/copy/key", "v"].map(access), [(0o440, 0, 2000), (0o444, 0, 2000), (0o755, 0, 0)]);
    assert_eq!(container.text("composed/url"), "\"v1\" ");

    ns.put(SECRET, "db", &[("key", "v2")]);
    api::patch(&pod.path(), &json!({"metadata": {"labels": {"tier": "web"}}}));
    container.wait_for("composed/url", "\"v2\" web");
    assert_eq!(["composed/copy/key", "v/key"].map(|path| container.text(path)), ["v2", "v1"]);
}

/// opa#782, grafana#10335
#[test]
fn a_recursive_loader_finds_only_the_users_files_unless_meta_is_asked_for() {
    let ns = Namespace::with_objects("meta", &["db"]);
    let spec = with_secret("pod", &[])
        .volume("live", &[("from", "v"), ("refresh", "live")])
        .volume("direct", &[("secrets", "db"), ("meta", "false")])
        .volume("asked", &[("from", "v"), ("meta", "true")]);
    let pod = ns.run(&spec);
    let found = pod.exec("find /v /live /direct /asked -name '*meta' -o -name '*.json'").unwrap();
    assert_eq!(found, "/asked/..meta\n/asked/..meta/snapshot.json\n");
    assert_eq!(pod.main().json("asked/..meta/snapshot.json")["sources"][0]["name"], "db");
}

#[test]
fn pods_hold_the_same_inodes_unless_shared_is_false() {
    let rig = Rig::start(&[]);
    let namespaces = [0; 2].map(|_| Namespace::with_objects("inodes", &["db"]));
    for mode in MODES {
        let device = |ns: usize, name: &str, shared| {
            let spec =
                with_secret(&format!("{name}-{}", mode.to_lowercase()), &[("refresh", mode), ("shared", shared)]);
            let volume = rig.pod_from(&namespaces[ns], spec).own_volume("v");
            rig.publish(&volume);
            volume.metadata("key").dev()
        };
        let first = device(0, "first", "true");
        assert_eq!(device(0, "second", "true"), first, "{mode}");
        let apart = [first, device(0, "own", "false"), device(0, "own-too", "false"), device(1, "stranger", "true")];
        assert_eq!(std::collections::BTreeSet::from(apart).len(), 4, "{mode}");
    }
}

#[test]
fn the_limits_per_volume_do_not_bound_a_built_in_source() {
    let rig = Rig::start(&["--max-files", "2", "--max-volume-bytes", "2", "--max-objects", "1"]);
    let ns = Namespace::with_objects("unbounded", &["db"]);
    ns.put(SECRET, "db", &[("a", "long"), ("b", "long")]);
    let sources = json!({"projected": {"sources": [{"secret": {"name": "db"}}, {"configMap": {"name": "db"}}]}});
    let pod = rig.pod_from(&ns, PodSpec::new("pod").any_volume("v", sources).behind_from("v", &[]));
    let volume = pod.own_volume("v");
    rig.publish(&volume);
    assert_eq!(volume.list(""), ["a", "b", "key"]);
    assert_eq!(
        rig.try_publish(&pod.volume("direct", &[("secrets", "db")])).unwrap_err().code(),
        Code::ResourceExhausted
    );
}

#[test]
fn a_directory_at_a_sub_path_outlasts_a_kill_of_the_driver() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("kept", &["db"]));
    let pods = ["onRestart", "live"].map(|mode| {
        rig.pod_from(&ns, with_secret(&mode.to_lowercase(), &[("refresh", mode)]).sub_path("v", "late", "/late"))
    });
    let volumes = pods.each_ref().map(|pod| pod.own_volume("v"));
    volumes.iter().for_each(|volume| rig.publish(volume));
    rig.kill();
    ns.put(SECRET, "db", &[("key", "v2"), ("late", "v2")]);
    rig.serve();
    for (pod, volume) in pods.iter().zip(&volumes) {
        rig.publish(volume);
        volume.wait_for("key", "v2");
        assert!(volume.metadata("late").is_dir());
        pod.wait_for_event("SubPathIsDirectory", &["\"late\"", "replace the pod"]);
    }
}

#[test]
fn an_annotation_reaches_its_file_and_no_log_or_message() {
    const VALUE: &str = "MARKER-in-an-annotation";
    let (rig, ns) = (Rig::start(&["--log-level", "trace"]), Namespace::new("annotation"));
    let item = json!({"path": "note", "fieldRef": {"fieldPath": "metadata.annotations['note']"}});
    let mut spec = PodSpec::new("pod")
        .any_volume("src", json!({"downwardAPI": {"items": [item]}}))
        .volume("v", &[("files", "[{path: f, content: '${volume:src/note|shell}'}]")]);
    spec.0["metadata"]["annotations"] = json!({"note": VALUE});
    let pod = rig.pod_from(&ns, spec);
    let volume = pod.own_volume("v");
    rig.publish(&volume);
    assert_eq!(volume.text("f"), format!("'{VALUE}'"));

    api::patch(&pod.path(), &json!({"metadata": {"annotations": {"note": format!("{VALUE}\0")}}}));
    let event = pod.wait_for_event("RefreshBlocked", &["the file \"note\" of the volume \"src\" has a NUL"]);
    for said in [event, rig.logs(), Value::from(rig.inspect()).to_string()] {
        assert!(!said.contains(VALUE), "{said}");
    }
}
