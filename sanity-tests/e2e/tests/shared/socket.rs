//! The CSI and registration sockets: refusals, idempotence, statistics, start and stop.

use downward_csi_proto::csi::volume_capability::{AccessType, BlockVolume};
use downward_csi_proto::csi::{
    NodeGetVolumeStatsRequest, NodePublishVolumeRequest, node_client::NodeClient, volume_usage,
};
use downward_csi_proto::registration::{InfoRequest, RegistrationStatus, registration_client::RegistrationClient};
use nix::sys::signal::Signal;
use sanity_tests::*;
use tonic::transport::{Channel, Endpoint};

type Change<'a> = &'a dyn Fn(&mut NodePublishVolumeRequest);

fn set(request: &mut NodePublishVolumeRequest, key: &str, value: &str) {
    request.volume_context.insert(key.into(), value.into());
}

#[test]
fn each_bad_request_gets_a_clear_refusal_and_leaves_nothing() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("refusals", &["db"]));
    let (pod, neighbour) = (rig.pod(&ns, "pod"), rig.pod(&ns, "neighbour"));
    let outside = rig.file("outside");
    std::fs::create_dir(&outside).unwrap();
    let neighbours_target = neighbour.volume("v", &[]).request.target_path;
    let planted = |r: &mut NodePublishVolumeRequest| {
        _ = r.secrets.insert(TOKENS_KEY.into(), r.volume_context[TOKENS_KEY].clone())
    };

    let invalid: [(&[&str], Change); 16] = [
        (&["secrest", "secrets"], &|r| set(r, "secrest", "db")),
        (&["sometimes", "onRestart"], &|r| set(r, "refresh", "sometimes")),
        (&["420", "0644"], &|r| set(r, "mode", "420")),
        (&["secrets", "Secrets"], &|r| set(r, "Secrets", "db")),
        (&["../other/db"], &|r| set(r, "secrets", "../other/db")),
        (&["../other/db"], &|r| set(r, "configMaps", "../other/db")),
        (&["eviltopology.kubernetes.io/x"], &|r| set(r, "topology", "eviltopology.kubernetes.io/x")),
        (&["readOnly"], &|r| r.readonly = false),
        (&["readOnly", "sometimes", "420"], &|r| {
            r.readonly = false;
            set(r, "refresh", "sometimes");
            set(r, "mode", "420");
        }),
        (&["inline"], &|r| set(r, "csi.storage.k8s.io/ephemeral", "false")),
        (&["block"], &|r| r.volume_capability.as_mut().unwrap().access_type = Some(AccessType::Block(BlockVolume {}))),
        (&["nodePublishSecretRef"], &planted),
        (&["nodePublishSecretRef"], &|r| _ = r.secrets.insert("password".into(), "x".into())),
        (&["kubeletDir"], &|r| r.target_path = format!("{}/mount", outside.display())),
        (&["target"], &|r| r.target_path = r.target_path.replace("/mount", "/../../../../../../outside/mount")),
        (&["UID"], &|r| r.target_path.clone_from(&neighbours_target)),
    ];
    let unmet: [(&[&str], Change); 3] = [
        (&["token"], &|r| _ = r.volume_context.remove(TOKENS_KEY)),
        (&["does not exist"], &|r| r.target_path = r.target_path.replace("/v/", "/unprepared/")),
        (&["account"], &|r| set(r, "csi.storage.k8s.io/serviceAccount.name", "default")),
    ];
    let mut wrong = Vec::new();
    for (code, cases) in [(Code::InvalidArgument, &invalid[..]), (Code::FailedPrecondition, &unmet)] {
        for (words, change) in cases {
            let mut volume = pod.volume("v", &[("secrets", "db")]);
            change(&mut volume.request);
            match rig.try_publish(&volume) {
                Err(status) if status.code() == code && words.iter().all(|word| status.message().contains(word)) => {}
                answer => wrong.push(format!("expected {code:?} with {words:?}, got {answer:?}")),
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    rig.wait_until_empty();
    assert_eq!(Files::new(outside).list(""), [""; 0]);
    assert_eq!(ns.requests().len(), 0, "a refused request led to a read");
    rig.publish(&pod.volume("v", &[("secrets", "db")]));
}

test_each_kind!(the_token_may_come_in_the_secrets_as_from_kubernetes_1_35);

fn the_token_may_come_in_the_secrets_as_from_kubernetes_1_35(kind: Kind) {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("in-secrets", &["db"]));
    let mut volume = rig.pod(&ns, "pod").volume("v", &[(kind.attribute, "db")]);
    volume.request.secrets.extend(volume.request.volume_context.remove_entry(TOKENS_KEY));
    rig.publish(&volume);
    assert_eq!(volume.text(&kind.path("db", "key")), "v1");
}

/// kubernetes#40610
#[test]
fn a_label_is_given_only_if_the_administrator_allows_it() {
    let (rig, ns) = (Rig::start(&["--extra-labels", "example.com/rack,site.example.com/*"]), Namespace::new("rack"));
    for key in ["example.com/rack", "site.example.com/row", "example.com/present"] {
        rig.label(key, Some("7"));
    }
    let volume = rig.mount(&ns, "pod", &[("topology", "example.com/rack, site.example.com/row")]);
    assert_eq!(volume.json("topology/labels.json"), json!({"example.com/rack": "7", "site.example.com/row": "7"}));

    let pod = rig.pod(&ns, "refused");
    let [present, absent] = ["example.com/present", "example.com/absent"].map(|key| {
        let status = rig.try_publish(&pod.volume("v", &[("topology", key)])).unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains(key), "{status}");
        status.message().replace(key, "KEY")
    });
    assert_eq!(present, absent, "the refusal tells whether the node has the label");
}

/// spiffe-csi#158
#[test]
fn publish_and_unpublish_can_be_repeated() {
    let (rig, ns) = (Rig::start(&[]), Namespace::new("repeated"));
    let pod = rig.pod(&ns, "pod");
    let volume = pod.volume("v", &[]);
    in_parallel(0..8, |_| rig.publish(&volume));
    assert_eq!(rig.mounts().len(), 1);
    in_parallel(0..8, |_| rig.unpublish(&volume));
    rig.unpublish(&volume);

    let unmounted = pod.volume("unmounted", &[]);
    std::fs::create_dir(&unmounted.request.target_path).unwrap();
    rig.unpublish(&unmounted);
    rig.unpublish(&pod.volume("missing", &[]));

    let mut foreign = volume.clone();
    foreign.request.target_path = rig.file("foreign").display().to_string();
    std::fs::create_dir(rig.file("foreign")).unwrap();
    rig.unpublish(&foreign);
    assert!(rig.file("foreign").exists(), "the driver removed a directory that is not kubelet's");
    rig.wait_until_empty();
}

#[test]
fn statistics_count_the_volumes_own_files() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("stats", &["db"]));
    ns.put_both("db", &"x".repeat(100_000));
    let cells = rig.mount_cells(&rig.pod(&ns, "pod"), "db");
    let stats = |volume: &Volume| {
        let (volume_id, volume_path) = (volume.request.volume_id.clone(), volume.request.target_path.clone());
        block_on(
            NodeClient::new(rig.channel()).node_get_volume_stats(NodeGetVolumeStatsRequest { volume_id, volume_path }),
        )
    };
    for volume in &cells.volumes {
        let usage = stats(volume).unwrap().into_inner().usage;
        let used = |unit| usage.iter().find(|usage| usage.unit() == unit).unwrap().used;
        assert!((100_000..120_000).contains(&used(volume_usage::Unit::Bytes)), "{usage:?}");
        assert!((6..=10).contains(&used(volume_usage::Unit::Inodes)), "{usage:?}");
    }
    cells.unpublish(&rig);
    assert_eq!(stats(&cells.volumes[0]).unwrap_err().code(), Code::NotFound);
}

fn registry(rig: &Rig) -> Files {
    Files::new(rig.kubelet_dir.join("plugins_registry"))
}

/// Connects as kubelet does, with the socket's percent-encoded path as the authority.
fn as_kubelet(rig: &Rig, name: &str) -> RegistrationClient<Channel> {
    eventually("the registration socket answers", || {
        let socket = registry(rig).path(&format!("{name}@reg.sock"));
        let authority = socket.to_str().unwrap().replace('/', "%2F");
        let origin = format!("http://{authority}").parse().expect("an authority that an HTTP/2 server accepts");
        let endpoint = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap().origin(origin);
        block_on(endpoint.connect()).ok().map(RegistrationClient::new)
    })
}

fn notify(rig: &Rig, name: &str, plugin_registered: bool) {
    let status = RegistrationStatus { plugin_registered, error: if plugin_registered { "" } else { "no" }.into() };
    block_on(as_kubelet(rig, name).notify_registration_status(status)).unwrap();
}

#[test]
fn registration_accepts_kubelets_authority_and_is_tried_again() {
    let rig = Rig::start(&[]);
    let info = block_on(as_kubelet(&rig, "downward.csi").get_info(InfoRequest {})).unwrap().into_inner();
    assert_eq!((&*info.r#type, &*info.name), ("CSIPlugin", "downward.csi"));
    assert_eq!((info.endpoint, info.supported_versions), (rig.socket().display().to_string(), vec!["1.0.0".into()]));
    let registered = || rig.metrics().count("registered", &[]);
    assert_eq!(registered(), 0);

    // Kubelet registers a socket when it sees it created.
    let watcher = crate::live::inotify();
    let created = nix::sys::inotify::AddWatchFlags::IN_CREATE | nix::sys::inotify::AddWatchFlags::IN_MOVED_TO;
    watcher.add_watch(&registry(&rig).path(""), created).unwrap();
    notify(&rig, "downward.csi", false);
    eventually("the socket is created again after a failure", || !crate::live::drain(&watcher).is_empty());
    notify(&rig, "downward.csi", true);
    assert_eq!(registered(), 0, "the second name is not registered yet");
    notify(&rig, "node.downward.csi", true);
    eventually_eq("the driver is registered", 1, registered);

    std::fs::remove_file(registry(&rig).path("downward.csi@reg.sock")).unwrap();
    block_on(as_kubelet(&rig, "downward.csi").get_info(InfoRequest {})).unwrap();
    eventually_eq("the driver waits to be registered again", 0, registered);
}

#[test]
fn sigterm_ends_waits_removes_the_sockets_and_unmounts_nothing() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("sigterm", &["db"]));
    let pod = rig.pod(&ns, "pod");
    let cells = rig.mount_cells(&pod, "db");
    let mounts = rig.mounts();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| rig.try_publish(&pod.volume("waiting", &[("secrets", "denied")])));
        rig.wait_until_blocked(1, "forbidden");
        assert!(rig.stop(Signal::SIGTERM).success());
        // Any other code would tell kubelet that it need not unpublish.
        assert_eq!(waiting.join().unwrap().unwrap_err().code(), Code::Unavailable);
    });
    assert_eq!(rig.mounts(), mounts);
    assert_eq!(cells.container(&rig).values("db"), ["v1"; 6]);
    assert_eq!(registry(&rig).list(""), [""; 0]);
    assert!(!rig.socket().parent().unwrap().exists());
}

#[test]
fn the_driver_refuses_a_kubelet_directory_that_is_not_shared() {
    let rig = Rig::new(&[]);
    std::fs::create_dir_all(rig.file("private/plugins_registry")).unwrap();
    let output = rig.command().arg("serve").arg("--kubelet-dir").arg(rig.file("private")).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.contains("Bidirectional"), "{message}");
}

#[test]
fn a_second_driver_waits_until_the_first_has_ended() {
    let (rig, ns) = (Rig::start(&[]), Namespace::new("second"));
    let volume = rig.mount(&ns, "pod", &[]);
    let log = std::fs::File::create(rig.file("second.log")).unwrap();
    let mut second = rig.command().args(["serve", "--work-dir"]).arg(rig.file("second")).stderr(log).spawn().unwrap();
    let pid = second.id();
    let _end = node::Outage::until_dropped(move || drop(second.kill().and_then(|()| second.wait())));
    eventually("the second driver waits", || Files::new(rig.file("")).text("second.log").contains("holds the lock"));
    rig.publish(&volume);

    assert!(rig.stop(Signal::SIGTERM).success());
    eventually("the second driver serves", || rig.try_unpublish(&volume));
    assert!(node::is_running(pid) && rig.mounts().is_empty());
}
