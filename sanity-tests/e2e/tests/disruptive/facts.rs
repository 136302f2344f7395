//! Facts on the real kubelet. These tests change the chart's values and the Node.

use std::collections::BTreeMap;
use std::process::Command;

use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use percent_encoding::percent_decode_str;
use sanity_tests::node::Outage;
use sanity_tests::*;

const NODE: &str = "/api/v1/nodes/node-1";
const CLUSTER_NAME: &str = "shop, eu $(HOME)";
const ALLOWED: [&str; 7] = [
    "node:externalIP",
    "node:providerID",
    "node:allocatable/pods",
    "nodeAnnotation:example.com/*",
    "namespace:uid",
    "namespaceLabel:example.com/*",
    "top:replicas",
];
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const ZONE_ID: &str = "topology.k8s.aws/zone-id";

/// Each rollout of the driver takes many seconds, so the three parts of this test share one rollout.
#[test]
fn facts_reach_pods_once_the_chart_lists_them() {
    let _alone = alone();
    let _restore = Outage::until_dropped(|| {
        set_node_facts(None);
        node::cluster(&["install"]);
    });
    set_node_facts(Some("a"));
    // The API server allows `providerID` to be set only once.
    api::patch(NODE, &json!({"spec": {"providerID": "test://node-1"}}));
    let values = format!("clusterName={},facts.allow={}", json!(CLUSTER_NAME), json!(ALLOWED));
    node::cluster(&["install", "--set-json", &values]);
    in_parallel([the_sdk_reads_otel_back, workers_take_shards as fn()], |part| part());
    each_reference_follows_its_source_in_each_mode_and_after_a_restart();
}

fn set_node_facts(value: Option<&str>) {
    let labels = json!({INSTANCE_TYPE: value, ZONE_ID: value});
    api::patch(NODE, &json!({"metadata": {"labels": labels, "annotations": {"example.com/note": value}}}));
}

fn uid_of(path: &str) -> String {
    api::text(&api::get(path)["metadata"]["uid"])
}

fn each_reference_follows_its_source_in_each_mode_and_after_a_restart() {
    let ns = Namespace::new("facts");
    let (namespace, set) = (format!("/api/v1/namespaces/{}", ns.name), ns.path("apps/v1", "statefulsets/web"));
    let status = api::get(NODE)["status"].take();
    let kibibytes: u64 = api::text(&status["allocatable"]["memory"]).trim_end_matches("Ki").parse().unwrap();
    let fixed = [
        ("label:os", "linux".to_owned()),
        ("label:arch", api::text(&status["nodeInfo"]["architecture"])),
        ("node:ip", "10.200.0.1".to_owned()),
        ("node:ips", "10.200.0.1".to_owned()),
        // Kubelet owns the addresses, and this cluster has no cloud provider to give the node an external address.
        ("node:externalIP:-none", "none".to_owned()),
        ("node:providerID", "test://node-1".to_owned()),
        ("node:allocatable/cpu", api::text(&status["allocatable"]["cpu"])),
        ("node:allocatable/memory", (kibibytes * 1024).to_string()),
        ("node:allocatable/pods", "250".to_owned()),
        ("namespace:uid", uid_of(&namespace)),
        ("cluster:name", CLUSTER_NAME.to_owned()),
        ("cluster:uid", uid_of("/api/v1/namespaces/kube-system")),
    ];
    let changing = format!(
        "${{label:instance-type}} ${{label:{ZONE_ID}}} ${{nodeAnnotation:example.com/note}} \
         ${{namespaceLabel:example.com/team}} ${{top:replicas}}"
    );
    let files = json!([
        {"path": "fixed", "content": String::from_iter(fixed.iter().map(|(name, _)| format!("${{{name}}}\n")))},
        {"path": "changing", "content": changing},
        {"path": "otel", "content": "${otel}"},
    ]);
    let volumes = MODES.map(str::to_lowercase);
    let add = |spec: PodSpec, (mode, name): (&&str, &String)| {
        spec.volume(name, &[("files", &files.to_string()), ("refresh", mode)])
    };
    let mut workload = MODES.iter().zip(&volumes).fold(PodSpec::new("web"), add).workload("StatefulSet");
    // A first pod that never counts as available keeps the StatefulSet from creating the others.
    workload["spec"]["minReadySeconds"] = 3600.into();
    ns.create(&workload);
    let pod = eventually("the pod exists", || ns.pods("app=web").pop());
    pod.wait_for_event("VolumeWaiting", &["${namespaceLabel:example.com/team} does not exist"]);

    let change = |value: &str, replicas: u32| {
        set_node_facts(Some(value));
        api::patch(&namespace, &json!({"metadata": {"labels": {"example.com/team": value}}}));
        api::patch(&set, &json!({"spec": {"replicas": replicas}}));
        let expected = format!("{value} {value} {value} {value} {replicas}");
        pod.main();
        volumes[..2].iter().for_each(|name| pod.target(name).wait_for("changing", &expected));
        expected
    };
    let seen = |container: Container| {
        volumes.each_ref().map(|name| {
            let (volume, changing) = (container.dir(name), container.dir(name).text("changing"));
            assert_eq!(volume.text("fixed"), String::from_iter(fixed.iter().map(|(_, value)| format!("{value}\n"))));
            assert!(volume.text("otel").contains(&format!("host.type={},", &changing[..1])), "{}", volume.text("otel"));
            changing
        })
    };
    let first = change("a", 1);
    assert_eq!(seen(pod.main()), [&*first; 3]);
    let second = change("b", 2);
    assert_eq!(seen(pod.main()), [&*first, &second, &first]);
    driver::crash();
    let third = change("c", 3);
    assert_eq!(seen(pod.main()), [&*first, &third, &first]);
    assert_eq!(seen(pod.restart()), [&*third, &third, &first]);
}

fn the_sdk_reads_otel_back() {
    let ns = Namespace::new("otel");
    for kind in ["Deployment", "StatefulSet", "CronJob"] {
        let spec = PodSpec::new(&kind.to_lowercase()).volume("v", &[("files", "[{path: otel, content: '${otel}'}]")]);
        let mut workload = spec.workload(kind);
        if kind == "CronJob" {
            workload["spec"]["suspend"] = true.into();
        }
        ns.create(&workload);
    }
    node::run(&["kubectl", "-n", &ns.name, "create", "job", "run", "--from", "cronjob/cronjob"]);

    for (top, plural) in [("deployment", "apps/v1"), ("statefulset", "apps/v1"), ("cronjob", "batch/v1")] {
        let pod = eventually("the pod exists", || ns.pods(&format!("app={top}")).pop());
        let owner = pod.object()["metadata"]["ownerReferences"][0].take();
        let nearest = api::text(&owner["kind"]).to_lowercase();
        let expected = json!({
            "cloud.availability_zone": "z1", "cloud.region": "r1", "host.type": "a",
            "k8s.cluster.name": CLUSTER_NAME, "k8s.cluster.uid": uid_of("/api/v1/namespaces/kube-system"),
            "k8s.namespace.name": ns.name, "k8s.node.name": "node-1", "k8s.node.uid": uid_of(NODE),
            "k8s.pod.name": pod.name, "k8s.pod.uid": pod.uid,
            format!("k8s.{nearest}.name"): owner["name"], format!("k8s.{nearest}.uid"): owner["uid"],
            format!("k8s.{top}.name"): top, format!("k8s.{top}.uid"): uid_of(&ns.path(plural, &format!("{top}s/{top}"))),
        });
        assert_eq!(as_the_sdk_reads(&pod.main().text("/v/otel")), expected);
    }
}

/// The attributes that the OpenTelemetry SDK reads from this value. The SDK reads only its own process's environment,
/// so this runs `the_sdk_splits_its_variable_into_attributes` in a child process that has the variable.
fn as_the_sdk_reads(value: &str) -> Value {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "facts::the_sdk_splits_its_variable_into_attributes", "--nocapture"]);
    let output = String::from_utf8(command.env("OTEL_RESOURCE_ATTRIBUTES", value).output().unwrap().stdout).unwrap();
    let line = output.lines().find_map(|line| line.split_once("attributes: ")).expect(&output).1;
    serde_json::from_str(line).unwrap()
}

/// If `OTEL_RESOURCE_ATTRIBUTES` is set, prints its attributes. The Rust SDK leaves values percent-encoded, so this
/// decodes them.
#[test]
fn the_sdk_splits_its_variable_into_attributes() {
    if std::env::var_os("OTEL_RESOURCE_ATTRIBUTES").is_none() {
        return assert_eq!(as_the_sdk_reads("a=b%2C%20c,d=e"), json!({"a": "b, c", "d": "e"}));
    }
    let resource = EnvResourceDetector::new().detect();
    let decode = |value: String| percent_decode_str(&value).decode_utf8().unwrap().into_owned();
    let attributes: BTreeMap<_, _> =
        resource.iter().map(|(key, it)| (key.to_string(), decode(it.to_string()))).collect();
    println!("attributes: {}", json!(attributes));
}

/// Runs `deploy/examples/shards.yaml`, which needs `top:replicas`.
fn workers_take_shards() {
    let ns = Namespace::new("example-shards");
    let manifest = std::fs::read_to_string(node::repository().join("deploy/examples/shards.yaml")).unwrap();
    eventually("the default account exists", || api::find(&ns.path("v1", "serviceaccounts/default")));
    let apply = ["kubectl", "-n", &ns.name, "apply", "-f", "-"];
    node::try_run(&apply, &manifest.replace("busybox:1.37", "localhost/busybox:1")).unwrap();
    let log_once = |index: usize, count: usize| {
        eventually(&format!("a worker has shard {index} of {count}"), || {
            let log = api::request("GET", &ns.path("v1", &format!("pods/shards-{index}/log")), &Value::Null).ok()?;
            log.as_str().filter(|log| log.contains(&format!("shard {index} of {count}\n"))).map(str::to_owned)
        })
    };
    (0..2).for_each(|index| drop(log_once(index, 2)));
    api::patch(&ns.path("apps/v1", "statefulsets/shards"), &json!({"spec": {"replicas": 3}}));
    let logs = [0, 1, 2].map(|index| log_once(index, 3));
    assert!(!logs[2].contains("of 2"), "{}", logs[2]);
}
