//! Values and tokens stay out of everything but the volume, on the error paths too.

use sanity_tests::*;

test_each_kind!(no_value_or_token_escapes_on_any_path);

fn no_value_or_token_escapes_on_any_path(kind: Kind) {
    let rig = Rig::start(&["--log-level", "trace", "--max-volume-bytes", "1000"]);
    let (ns, mut markers) = (Namespace::with_objects("leaks", &["db"]), Markers::default());
    let mut write = |padding: usize| {
        let value = markers.new_value();
        let mut object = kind.object("db", &[("key", &value), ("padding", &"x".repeat(padding))]);
        // As `kubectl apply` does, which puts the value into the answer to a metadata-only read.
        object["metadata"]["annotations"] =
            json!({"kubectl.kubernetes.io/last-applied-configuration": object.to_string()});
        ns.put_object(&object);
        value
    };
    let pod = rig.pod(&ns, "pod");
    let volume = |name: &str, more: (&str, &str)| pod.volume(name, &[(kind.attribute, "db"), more]);
    let volumes = MODES.map(|mode| volume(&mode.to_lowercase(), ("refresh", mode)));
    let mut said = String::new();
    let mut refuse = |volume: &Volume| said += &format!("{:?}\n", rig.try_publish(volume).unwrap_err());

    write(0);
    volumes.iter().for_each(|volume| rig.publish(volume));
    let rotated = write(0);
    volumes[..2].iter().for_each(|volume| volume.wait_for(&kind.path("db", "key"), &rotated));

    write(2000);
    pod.wait_for_event("RefreshBlocked", &["--max-volume-bytes"]);
    refuse(&volume("large", ("refresh", "live")));
    refuse(&volume("misspelt", ("refrsh", "live")));
    let mut garbled = volume("garbled", ("refresh", "live"));
    garbled.request.volume_context.insert(TOKENS_KEY.into(), format!("{{\"\": {:?}}}", pod.token));
    refuse(&garbled);
    let mut planted = volume("planted", ("refresh", "live"));
    planted.request.secrets.insert(TOKENS_KEY.into(), planted.request.volume_context[TOKENS_KEY].clone());
    refuse(&planted);

    rig.restart();
    volumes.iter().for_each(|volume| rig.publish(volume));
    ns.revoke(ACCOUNT, kind, "db");
    write(0);
    pod.wait_for_event("RefreshBlocked", &["forbidden"]);

    assert!(markers.find(&pod.token).is_some() && markers.find(&volumes[0].text(&kind.path("db", "key"))).is_some());
    assert!(rig.logs().contains("DEBUG"), "the log level had no effect");
    markers.assert_not_in("the log", &rig.logs());
    markers.assert_not_in("the refusals", &said);
    markers.assert_not_in("the Events", &format!("{:?}", pod.events()));
    markers.assert_not_in("the metrics", &rig.metrics().0);
    markers.assert_not_in("inspect", &format!("{:?}", rig.inspect()));
    markers.assert_not_in("the mount table", &format!("{:?}", mounts(rig.pid(), "/")));
    markers.assert_not_in("the snapshot's metadata", &volumes[0].text("..meta/snapshot.json"));
    markers.assert_not_on_disk(&rig.kubelet_dir);
    markers.assert_not_on_disk(&rig.work_dir);
}

#[test]
fn nothing_that_a_pod_writes_reads_another_namespace() {
    let (ns, other) = (Namespace::with_objects("inside", &["db"]), Namespace::with_objects("outside", &["db"]));
    other.put_both("db", "theirs");
    // Kubelet overwrites the keys that it sends, and the driver must refuse names that are paths.
    let forged = ns.run(&PodSpec::new("forged").cells("db", &[("csi.storage.k8s.io/pod.namespace", &other.name)]));
    assert_eq!(forged.main().cells().values("db"), ["v1"; 6]);
    let escape = |kind: Kind| format!("../../{}/{}/db", other.name, kind.resource);
    let spec = KINDS
        .iter()
        .fold(PodSpec::new("path"), |spec, kind| spec.volume(kind.resource, &[(kind.attribute, &escape(*kind))]));
    let path = ns.start(&spec);
    for kind in KINDS {
        path.wait_for_event("FailedMount", &["InvalidArgument", kind.attribute, &other.name]);
    }
    let requests = ns.requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| !request.uri.contains(&other.name)), "{requests:#?}");
}
