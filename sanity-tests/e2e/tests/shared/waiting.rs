//! Pods that wait or are refused, and the Events that say why.

use sanity_tests::*;

#[test]
fn no_container_starts_until_every_required_file_is_there() {
    let ns = Namespace::with_objects("whole", &["db", "tls"]);
    ns.delete_both("tls");
    // The container's first act is to copy what it finds.
    let paths = CELLS.map(|cell| format!("/{}/{}/*/key", cell.name(), cell.kind.attribute)).join(" ");
    let pod = ns.start(&PodSpec::new("pod").cells("db, tls", &[]).script(&format!("cat {paths} >/tmp/first")));
    pod.wait_until_blocked(6, "missing");
    for kind in KINDS {
        pod.wait_for_event("VolumeWaiting", &[kind.name, "tls", "does not exist"]);
    }
    assert_eq!(pod.mounts(), []);
    assert!(!pod.has_started());

    // Another pod, on one of the same objects, is not held up.
    assert_eq!(ns.run(&PodSpec::new("other").cells("db", &[])).main().cells().values("db"), ["v1"; 6]);

    ns.put_both("tls", "late");
    pod.main().wait_for("/tmp/first", &"v1late".repeat(6));
    pod.wait_for_event("VolumeRecovered", &[]);
}

/// Covers cert-manager/csi-driver#117. The label covers kubernetes#40610.
#[test]
fn kubelet_shows_each_refusal_on_the_pod() {
    let ns = Namespace::new("refused");
    let many = (0..65).map(|index| format!("s{index} ")).collect::<String>();
    let pod = ns.start(
        &PodSpec::new("pod")
            .volume("misspelt", &[("secrest", "db")])
            .volume("label", &[("topology", "beta.kubernetes.io/os")])
            .volume("limit", &[("secrets", &many)])
            .any_volume("writable", json!({"csi": {"driver": "downward.csi"}}))
            .volume("waiting", &[("topology", "topology.kubernetes.io/no-such-label")]),
    );
    pod.wait_for_event("FailedMount", &["InvalidArgument", "secrest", "secrets"]);
    pod.wait_for_event("FailedMount", &["InvalidArgument", "beta.kubernetes.io/os", "extraLabels"]);
    pod.wait_for_event("FailedMount", &["InvalidArgument", "64 objects", "--max-objects"]);
    pod.wait_for_event("FailedMount", &["InvalidArgument", "readOnly"]);
    pod.wait_for_event("VolumeWaiting", &["topology.kubernetes.io/no-such-label"]);
    assert_eq!(pod.mounts(), []);

    // The publish that waits does not hold up the pod's deletion.
    pod.delete();
    pod.wait_until_gone();
}

#[test]
fn a_wait_ends_as_unavailable_and_leaves_nothing() {
    let (rig, ns) = (Rig::start(&["--publish-wait-seconds", "5"]), Namespace::new("timeout"));
    ns.allow_both(ACCOUNT, &["absent"]);
    let pod = rig.pod(&ns, "pod");
    let cases = KINDS.into_iter().flat_map(|kind| [(kind, "absent", "does not exist"), (kind, "denied", "forbidden")]);
    in_parallel(cases, |(kind, name, cause)| {
        let volume = pod.volume(&format!("{}-{name}", kind.resource), &[(kind.attribute, name)]);
        // On a busy machine a wait can end before the API server has answered.
        eventually("the refusal gives the cause", || {
            let status = rig.try_publish(&volume).unwrap_err();
            assert_eq!(status.code(), Code::Unavailable, "{status}");
            if status.message().contains(name) && status.message().contains(cause) { Ok(()) } else { Err(status) }
        });
        rig.unpublish(&volume);
    });
    rig.wait_until_empty();
}

#[test]
fn a_wait_ends_when_the_pod_is_deleted() {
    let (rig, ns) = (Rig::start(&[]), Namespace::new("deleted"));
    let pod = rig.pod(&ns, "pod");
    let volume = pod.volume("v", &[("topology", "topology.kubernetes.io/rack")]);
    let status = std::thread::scope(|scope| {
        let publish = scope.spawn(|| rig.try_publish(&volume).unwrap_err());
        rig.wait_until_blocked(1, "missing");
        pod.delete();
        publish.join().unwrap()
    });
    assert!(status.code() == Code::Unavailable && status.message().contains("deleted"), "{status}");
    rig.unpublish(&volume);
    rig.wait_until_empty();
}

test_each_kind!(an_event_follows_each_new_reason_and_is_not_repeated);

fn an_event_follows_each_new_reason_and_is_not_repeated(kind: Kind) {
    let (rig, ns) = (Rig::start(&[]), Namespace::new("events"));
    let pod = rig.pod(&ns, "pod");
    let volume = pod.volume("v", &[(kind.attribute, "db"), ("matchAnnotation", "example.com/set")]);
    std::thread::scope(|scope| {
        scope.spawn(|| eventually("the volume is published", || rig.try_publish(&volume)));
        pod.wait_for_event("VolumeWaiting", &["forbidden"]);
        ns.allow(ACCOUNT, kind, &["db"]);
        pod.wait_for_event("VolumeWaiting", &["does not exist"]);
        // The volume waits for the same reason through twenty versions, which must cause only one Event.
        (0..20).for_each(|version| _ = ns.put(kind, "db", &[("key", version.to_string())]));
        pod.wait_for_event("VolumeWaiting", &["example.com/set"]);
        ns.put_both_in_set("db", "v1", "1");
    });
    pod.wait_for_event("VolumeRecovered", &[]);
    let events = pod.driver_events();
    let of_type = |wanted: &str| events.iter().filter(|event| event["type"] == wanted).count();
    assert_eq!((of_type("Warning"), of_type("Normal")), (3, 1), "{events:#?}");
}
