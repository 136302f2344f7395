//! The same volumes on two nodes, each served by that node's own driver.

use sanity_tests::*;

#[test]
fn each_pod_gets_the_zone_of_its_own_node() {
    let _alone = alone();
    let ns = Namespace::new("zones");
    let pods = [NODE_1, NODE_2].map(|node| ns.start(&PodSpec::new(node.name).volume("v", &[]).on(node)));
    for (pod, (node, zone)) in pods.iter().zip([("node-1", "z1"), ("node-2", "z2")]) {
        assert_eq!(pod.exec("cat /v/topology/zone").unwrap(), zone);
        assert_eq!(pod.main().text("/v/topology/hostname"), node);
        let uid = api::get(&format!("/api/v1/nodes/{node}"))["metadata"]["uid"].take();
        assert_eq!(pod.main().json("/v/owners/node.json")["uid"], uid);
    }
}

#[test]
fn a_rotation_reaches_both_nodes() {
    let _alone = alone();
    let ns = Namespace::with_objects("both", &["db"]);
    let pods = [NODE_1, NODE_2].map(|node| ns.start(&PodSpec::new(node.name).cells("db", &[]).on(node)));
    for (pod, other_node) in pods.iter().zip([NODE_2, NODE_1]) {
        assert_eq!(pod.main().cells().values("db"), ["v1"; 6]);
        assert_eq!(driver::inspect(pod).len(), 6);
        assert_eq!(pod.mounts().len(), 6);
        assert!(other_node.mounts("/").iter().all(|mount| !mount.line.contains(&pod.uid)), "the nodes share mounts");
    }
    eventually_eq("each node has a watch of its own", [2, 2], || KINDS.map(|kind| ns.open_watches(kind)));

    let snapshots = |pod: &Pod| driver::metrics_on(pod.node()).count("snapshots_total", &[]);
    let pods = pods.map(|pod| (snapshots(&pod), pod));
    ns.put_both("db", "v2");
    in_parallel(&pods, |(before, pod)| {
        pod.targets().wait_for("db", "v2");
        eventually("the node's driver counts the new snapshots", || snapshots(pod) >= before + 4);
        assert_eq!(pod.main().cells().values("db"), by_mode("v1", "v2", "v1"));
        assert_eq!(pod.restart().cells().values("db"), by_mode("v2", "v2", "v1"));

        pod.delete();
        pod.wait_until_gone();
        assert_eq!(pod.mounts(), []);
    });
}
