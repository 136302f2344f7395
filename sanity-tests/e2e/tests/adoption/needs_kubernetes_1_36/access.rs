//! Which objects a driver with `nodeIdentity` can read, and which pods it serves them to.

use sanity_tests::*;

use crate::support::*;

/// True if the API server allows a GET with this token, either as the token's own account or impersonating a node.
#[track_caller]
fn may_read(token: &str, as_node: Option<Node>, path: &str) -> bool {
    let user = as_node.map(|node| format!("system:node:{}", node.name)).unwrap_or_default();
    match node::try_run(&["kubectl", "--token", token, "--as", &user, "get", "--raw", path], "") {
        Ok(_) => true,
        Err(refusal) if refusal.contains("(Forbidden)") => false,
        Err(other) => panic!("{path}: {other}"),
    }
}

#[test]
fn the_drivers_token_reads_only_what_its_own_node_may() {
    let _cluster = shared_cluster();
    let ns = namespace("reach");
    ns.put_both("unnamed", "v1");
    for node in [NODE_1, NODE_2] {
        ns.put_both(node.name, node.name);
        let spec = PodSpec::new(node.name).on(node).any_volume("s", secret(node.name));
        let spec = spec.any_volume("c", json!({"configMap": {"name": node.name}}));
        let pod = ns.run(&with_label(spec, "live"));
        assert_eq!(adopted(&pod.object()).len(), 2);
        assert_eq!(pod.main().text("s/key"), node.name);
    }
    let belonging_to = |node: Node| {
        [
            ns.path("v1", &format!("secrets/{}", node.name)),
            ns.path("v1", &format!("configmaps/{}", node.name)),
            ns.path("v1", &format!("pods/{}", node.name)),
            format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", node.name),
            format!("/api/v1/nodes?fieldSelector=metadata.name%3D{}", node.name),
        ]
    };
    let of_no_node = ["secrets/unnamed", "configmaps/unnamed", "secrets", "pods"].map(|rest| ns.path("v1", rest));

    for (own, other) in [(NODE_1, NODE_2), (NODE_2, NODE_1)] {
        let driver = driver::pod_on(own);
        let token = api::token(driver::NAMESPACE, "downward-csi", Some((&driver.name, &driver.uid)));
        for path in belonging_to(own) {
            assert!(may_read(&token, Some(own), &path), "{path}");
            assert!(!may_read(&token, None, &path), "{path}, as its own account");
        }
        for path in belonging_to(other) {
            for identity in [None, Some(own), Some(other)] {
                assert!(!may_read(&token, identity, &path), "{path}, from {own:?} as {identity:?}");
            }
        }
        for path in of_no_node.iter().map(String::as_str).chain(["/api/v1/nodes"]) {
            assert!(!may_read(&token, Some(own), path), "{path}");
        }
    }
}

#[test]
fn a_name_given_directly_needs_a_role_whatever_the_node_holds() {
    let _cluster = shared_cluster();
    let ns = namespace("direct");
    let neighbour = ns.run(&labelled("neighbour", "live"));
    assert_eq!(neighbour.target("db").text("key"), "v1");

    let specs = [
        PodSpec::new("attribute").volume("v", &[("secrets", "db")]),
        PodSpec::new("reference").volume("v", &[("files", "[{path: p, content: '${secret:db/key}'}]")]),
        // The pod's built-in volume lets the node read the Secret, but the pod's service account still may not.
        labelled("both", "live").volume("v", &[("from", "db"), ("secrets", "db")]),
    ];
    let pods = specs.map(|spec| ns.start(&spec));
    ns.put(SECRET, "db", &[("key", "v2")]);
    neighbour.main().wait_for("db/key", "v2");
    for pod in &pods {
        pod.wait_for_event("VolumeWaiting", &["db", "Role"]);
        assert!(!pod.has_started());
        assert!(pod.mounts().iter().all(|mount| !mount.point.ends_with("v/mount")), "{:?}", pod.mounts());
    }

    ns.allow(ACCOUNT, SECRET, &["db"]);
    assert_eq!(pods[0].main().text("v/secrets/db/key"), "v2");
}
