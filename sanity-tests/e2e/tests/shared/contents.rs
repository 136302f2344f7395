//! What a container finds in its volume, on the real kubelet.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

fn four_fields(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata["name"], "uid": metadata["uid"]})
}

#[test]
fn each_kind_of_pod_gets_its_owners_with_no_role() {
    let ns = Namespace::new("owners");
    let spec = |name| PodSpec::new(name).volume("v", &[]);
    ns.start(&spec("bare"));
    let workloads = [("web", "Deployment", "ReplicaSet"), ("agent", "DaemonSet", "DaemonSet"), ("batch", "Job", "Job")];
    for (name, kind, _) in workloads {
        ns.create(&spec(name).workload(kind));
    }
    let node = api::get(&format!("/api/v1/nodes/{}", node::NAME));
    for (name, controller) in workloads.map(|(name, _, kind)| (name, Some(kind))).into_iter().chain([("bare", None)]) {
        let pod = eventually("the pod exists", || ns.pods(&format!("app={name}")).pop());
        let (owners, object) = (pod.main().dir("v/owners"), pod.object());
        let references = object["metadata"].get("ownerReferences").cloned().unwrap_or(json!([]));
        assert_eq!(references[0]["kind"].as_str(), controller);
        assert_eq!(owners.json("references.json"), references);
        assert_eq!(owners.json("controller.json"), references[0]);
        assert_eq!(owners.json("pod.json"), four_fields(&object));
        assert_eq!(owners.json("node.json"), four_fields(&node));
        assert_eq!(owners.list(""), ["controller.json", "node.json", "pod.json", "references.json"]);
    }
    assert_eq!(ns.requests().len(), 0, "the pods' own account was used");
}

/// node-feature-discovery#1752
#[test]
fn an_object_owned_by_the_references_outlives_the_pod_but_not_the_daemon_set() {
    let ns = Namespace::new("collected");
    ns.create(&PodSpec::new("agent").volume("v", &[]).workload("DaemonSet"));
    let pod = eventually("the pod exists", || ns.pods("app=agent").pop());
    let owners = pod.main().dir("v/owners");
    for (name, references) in [("kept", owners.json("references.json")), ("lost", json!([owners.json("pod.json")]))] {
        let metadata = json!({"name": name, "ownerReferences": references});
        ns.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    }
    let exists = |name: &str| api::find(&ns.path("v1", &format!("configmaps/{name}"))).is_some();

    pod.delete();
    eventually("what the pod owned is collected", || !exists("lost"));
    assert!(exists("kept"));
    api::delete(&ns.path("apps/v1", "daemonsets/agent"));
    eventually("what the DaemonSet owned is collected", || !exists("kept"));
}

#[test]
fn topology_has_the_standard_labels_and_none_that_is_not_allowed() {
    let hidden = ["eviltopology.kubernetes.io/x", "topology.kubernetes.io.example.com/x", "example.com/private"];
    hidden.iter().for_each(|key| node::label(key, Some("not-for-pods")));
    let ns = Namespace::new("topology");
    let volume = ns.run(&PodSpec::new("pod").volume("v", &[])).main().dir("v");

    let labels = volume.json("topology/labels.json");
    for (short, key, value) in [
        ("zone", "topology.kubernetes.io/zone", "z1"),
        ("region", "topology.kubernetes.io/region", "r1"),
        ("hostname", "kubernetes.io/hostname", node::NAME),
    ] {
        assert_eq!(volume.text(&format!("topology/{short}")), value);
        assert_eq!(volume.text(&format!("topology/labels/{key}")), value);
        assert_eq!(labels[key], value);
    }
    let everything = format!("{:?}", volume.tree());
    for word in hidden.into_iter().chain(["not-for-pods", "kubernetes.io/os"]) {
        assert!(!everything.contains(word), "{word} is in {everything}");
    }
}

#[test]
fn bytes_arrive_unchanged() {
    let ns = Namespace::new("bytes");
    let binary: Vec<u8> = (0..=255).collect();
    let large: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    let small: [(&str, &[u8]); 4] = [
        ("binary", &binary),
        ("empty", b""),
        (".dockerconfigjson", b"{}"),
        ("text", "\u{feff}é\r\n ${x}\n\n".as_bytes()),
    ];
    ns.allow_both(ACCOUNT, &["small", "large", "absent"]);
    let written = KINDS.map(|kind| [ns.put(kind, "large", &[("key", &large)]), ns.put(kind, "small", &small)]);
    let pod = ns.run(&PodSpec::new("pod").cells("small, large, absent?", &[]));

    for (cell, files) in pod.main().cells().0 {
        for (key, value) in small {
            assert_eq!(files.bytes(&cell.kind.path("small", key)), value, "{cell:?} {key}");
        }
        assert!(files.bytes(&cell.kind.path("large", "key")) == large, "{cell:?}");
        assert_eq!(files.tree().len(), small.len() + 1, "a volume gets only what it names");

        let meta = files.json("..meta/snapshot.json");
        assert_eq!((&meta["format"], &meta["refresh"]), (&json!(1), &json!(cell.mode)));
        api::text(&meta["takenAt"]).parse::<jiff::Timestamp>().unwrap();
        let sources = written.as_flattened().iter().filter(|object| object["kind"] == cell.kind.name).map(|object| {
            let [name, uid, version] = ["name", "uid", "resourceVersion"].map(|field| &object["metadata"][field]);
            json!({"kind": object["kind"], "name": name, "uid": uid, "resourceVersion": version})
        });
        assert_eq!(meta["sources"], Value::from_iter(sources));
    }
    assert_eq!(pod.mounts().len(), 6);
    for mount in pod.mounts() {
        assert!(mount.options.starts_with("ro,nosuid,nodev"), "{}", mount.line);
    }
}

/// Each cell's mode, user and group, and whether the container can read it.
fn access(pod: &Pod, container: &str) -> [(u32, u32, u32, bool); 6] {
    let paths = CELLS.map(|cell| format!("/{}/{}", cell.name(), cell.kind.path("db", "key")));
    let script = format!("for file in {}; do cat $file 2>/dev/null; echo; done", paths.join(" "));
    let output = pod.exec_in(container, &["sh", "-c", &script]).unwrap();
    let mut lines = output.lines();
    paths.map(|path| {
        let file = pod.container(container).metadata(&path);
        (file.mode() & 0o7777, file.uid(), file.gid(), lines.next() == Some("v1"))
    })
}

#[test]
fn a_non_root_pod_reads_its_own_0400_file() {
    let ns = Namespace::with_objects("own-file", &["db"]);
    let spec = PodSpec::new("pod").cells("db", &[("mode", "0400")]);
    let pod = ns.run(&spec.with_spec(json!({"securityContext": {"runAsUser": 1000, "runAsGroup": 1000}})));
    assert_eq!(access(&pod, "main"), [(0o400, 1000, 0, true); 6]);
}

/// secrets-store-csi-driver#858
#[test]
fn fs_group_lets_the_group_read_and_never_widens_a_mode() {
    let ns = Namespace::with_objects("fs-group", &["db"]);
    let user = json!({"securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}});
    let start = |name, more| ns.start(&PodSpec::new(name).cells("db", more).with_spec(user.clone()));
    let member = start("member", &[("mode", "0440")]);
    let outsider = start("outsider", &[("mode", "0440"), ("uid", "7"), ("gid", "3000")]);
    assert_eq!(access(&member, "main"), [(0o440, 0, 2000, true); 6]);
    assert_eq!(access(&outsider, "main"), [(0o440, 7, 3000, false); 6]);
    assert_eq!(member.main().metadata("onrestart-secrets/secrets/db").mode() & 0o7777, 0o755);
}

/// Redpanda's chart runs a script from a volume in this way.
#[test]
fn a_script_runs_straight_from_the_volume() {
    let ns = Namespace::with_objects("script", &["db"]);
    ns.put_both("db", "#!/bin/sh\necho ran\n");
    let pod = ns.run(&PodSpec::new("pod").cells("db", &[("mode", "0755")]));
    let script = CELLS.map(|cell| format!("/{}/{}", cell.name(), cell.kind.path("db", "key"))).join(" && ");
    assert_eq!(pod.exec(&script).unwrap(), "ran\n".repeat(6));
    let refusal = pod.exec("touch /live-secrets/new /onrestart-secrets/new").unwrap_err();
    assert_eq!(refusal.matches("Read-only file system").count(), 2, "{refusal}");
}
