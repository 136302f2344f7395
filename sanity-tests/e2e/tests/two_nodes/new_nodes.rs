//! A node that is not ready for ordinary pods yet: it has the startup taint, or no pod network.

use sanity_tests::node::Outage;
use sanity_tests::*;

const TAINT: &str = "downward.csi/not-ready";

fn install(values: &str) -> Outage {
    let restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    node::cluster(&["install", "--set", values]);
    restore
}

fn taint(node: Node, taints: &[&str]) {
    node::run(&[&["kubectl", "taint", "--overwrite", "node", node.name], taints].concat());
}

fn taints(node: Node) -> Vec<String> {
    let taints = api::get(&format!("/api/v1/nodes/{}", node.name))["spec"]["taints"].take();
    taints.as_array().into_iter().flatten().map(|taint| api::text(&taint["key"])).collect()
}

#[test]
fn the_startup_taint_goes_once_the_driver_is_registered_needs_kubernetes_1_30() {
    let _alone = alone();
    let ns = Namespace::new("startup-taint");
    // The driver is kept off node-2, as it is on a node that has just joined.
    let values = format!("startupTaint={TAINT},tolerations[0].key=example.com/other,tolerations[0].operator=Exists");
    let _values = install(&values);
    taint(NODE_2, &["example.com/joining:NoExecute", "example.com/other:PreferNoSchedule"]);
    let _untaint =
        Outage::until_dropped(|| drop(api::patch("/api/v1/nodes/node-2", &json!({"spec": {"taints": null}}))));
    eventually("the driver has left node-2", || {
        !api::get("/apis/storage.k8s.io/v1/csinodes/node-2")["spec"].to_string().contains("downward.csi")
    });
    taint(NODE_2, &[&format!("{TAINT}:NoSchedule"), &format!("{TAINT}=a:NoExecute")]);
    let placement = json!({"nodeName": null, "nodeSelector": {"kubernetes.io/hostname": "node-2"}});
    let pod = ns.start(&PodSpec::new("web").volume("v", &[]).with_spec(placement));
    pod.wait_for_event("FailedScheduling", &["taint"]);

    // The driver of node-1 takes the taint off that node, and off no other.
    taint(NODE_1, &[&format!("{TAINT}:NoSchedule")]);
    eventually_eq("node-1 has no taint", [""; 0], || taints(NODE_1));
    assert_eq!(taints(NODE_2).iter().filter(|key| *key == TAINT).count(), 2);

    taint(NODE_2, &["example.com/joining-"]);
    eventually_eq("only the other taint is left", ["example.com/other"], || taints(NODE_2));
    assert_eq!(pod.main().text("/v/topology/zone"), "z2");
    assert!(pod.events().iter().all(|event| event["reason"] != "FailedMount"), "it came before the driver");
    pod.delete();
    pod.wait_until_gone();
}

#[test]
fn the_drivers_account_can_change_a_node_in_no_other_way_needs_kubernetes_1_30() {
    let _alone = alone();
    let _values = install(&format!("startupTaint={TAINT}"));
    // A rig's Node has no installed driver, so it keeps its taints. A pod on it stands in for the driver's pod, so that
    // a token can be bound to that node.
    let (own, other) = (Rig::new(&[]), Rig::new(&[]));
    let spec = PodSpec::new("stand-in").account("downward-csi");
    let spec = spec.with_spec(
        json!({"nodeName": own.node, "tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0}),
    );
    let pod = Pod::from_object(&api::create("/api/v1/namespaces/downward-csi/pods", &spec.0));
    let token = api::token(driver::NAMESPACE, "downward-csi", Some((&pod.name, &pod.uid)));
    let unbound = api::token(driver::NAMESPACE, "downward-csi", None);
    for rig in [&own, &other] {
        node::run(&["kubectl", "taint", "node", &rig.node, &format!("{TAINT}:NoSchedule")]);
    }
    // The node controller changes these taints meanwhile, so each attempt looks up the taint's index again.
    let try_patch = |token: &str, rig: &Rig, key: &str, more: &[Value]| {
        let path = format!("/api/v1/nodes/{}", rig.node);
        let taints = api::get(&path)["spec"]["taints"].take();
        let index = taints.as_array().unwrap().iter().position(|taint| taint["key"] == key).unwrap();
        let removal = json!({"op": "remove", "path": format!("/spec/taints/{index}")});
        let patch = json!([&[removal], more].concat()).to_string();
        let headers =
            [format!("Authorization: Bearer {token}"), "Content-Type: application/json-patch+json".to_owned()];
        let url = format!("https://127.0.0.1{path}?dryRun=All");
        node::run(&["curl", "-sSk", "-X", "PATCH", "-H", &headers[0], "-H", &headers[1], "-d", &patch, &url])
    };
    eventually("the policy applies", || {
        try_patch(&token, &other, TAINT, &[]).contains("only the Node that it runs on")
    });
    assert!(try_patch(&unbound, &own, TAINT, &[]).contains("only the Node that it runs on"));
    eventually("its own taint may go", || try_patch(&token, &own, TAINT, &[]).contains(r#""kind": "Node""#));

    assert!(try_patch(&token, &own, "example.com/rig", &[]).contains("may only remove the taint"));
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    for more in [
        add("/spec/taints/-", json!({"key": TAINT, "effect": "NoExecute"})),
        add("/spec/unschedulable", json!(true)),
        add("/metadata/labels/a", json!("b")),
        add("/metadata/finalizers", json!(["example.com/a"])),
        json!({"op": "remove", "path": "/metadata/labels"}),
    ] {
        let answer = try_patch(&token, &own, TAINT, std::slice::from_ref(&more));
        assert!(answer.contains("may only remove the taint"), "{more}: {answer}");
    }
    pod.delete();
}

#[test]
fn with_host_network_a_volume_works_on_a_node_that_has_no_pod_network() {
    let _alone = alone();
    let ns = Namespace::with_objects("no-network", &["db"]);
    let _values = install("hostNetwork=true,apiServer.host=10.200.0.1");
    // With no network plugin there is no route to a Service either.
    let route = |verb| drop(NODE_2.try_run(&["ip", "route", verb, "unreachable", "10.201.0.1"]).unwrap());
    let _network = Outage::until_dropped(move || {
        route("del");
        node::cluster(&["pods", "ipv4"]);
        eventually("node-2 is ready", || taints(NODE_2).is_empty());
    });
    route("add");
    std::fs::remove_file(node::state().join("node-2/cni/pods.conflist")).unwrap();
    eventually("node-2 says that it has no network", || {
        api::get("/api/v1/nodes/node-2").to_string().contains("NetworkReady=false")
    });

    // Restart the driver, so that it starts as it would on a new node.
    let earlier = driver::pod_on(NODE_2);
    earlier.delete();
    earlier.wait_until_gone();
    let spec = PodSpec::new("plugin").on(NODE_2).with_spec(json!({"tolerations": [{"operator": "Exists"}]}));
    let pod = ns.run(&spec.volume("v", &[("secrets", "db"), ("topology", "zone"), ("refresh", "live")]));
    assert_eq!(pod.main().text("/v/topology/zone"), "z2");
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.main().wait_for("/v/secrets/db/key", "v2");

    eventually_eq("holders asks by exec", ["delivered"], || ns.cli("holders secret/db -o json").columns(&["state"]));
    assert!(NODE_2.try_run(&["curl", "-sS", "http://127.0.0.1:9809/holders"]).is_err(), "the query port is open");
    assert_eq!(api::find("/apis/rbac.authorization.k8s.io/v1/namespaces/downward-csi/roles/downward-csi-viewer"), None);
    pod.delete();
    pod.wait_until_gone();
}
