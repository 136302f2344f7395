//! How `holders` reaches the driver of each node, and what it says when it cannot.

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::drivers;

/// Runs a pod on each node and then changes the Secret, so that both pods have the old value.
fn old_on_both_nodes(prefix: &str) -> (Namespace, [Pod; 2]) {
    let ns = Namespace::with_objects(prefix, &["db"]);
    let spec = |node: Node| PodSpec::new(node.name).volume("v", &[("secrets", "db")]).on(node);
    let pods = [NODE_1, NODE_2].map(|node| ns.run(&spec(node)));
    ns.put(SECRET, "db", &[("key", "v2")]);
    pods.iter().for_each(|pod| pod.target("v").wait_for("secrets/db/key", "v2"));
    (ns, pods)
}

fn states(ns: &Namespace) -> Vec<String> {
    ns.cli("holders secret/db -o json").columns(&["pod", "state"])
}

#[test]
fn a_node_that_is_away_makes_only_its_own_pods_unknown() {
    let _alone = alone();
    let (ns, pods) = old_on_both_nodes("away");
    pods[0].restart();
    let outages: [fn() -> Outage; 2] = [|| drivers::hold(NODE_2), || node::hold("kubelet-2")];
    for start in outages {
        let outage = start();
        eventually_eq("only node-1 answers", ["node-1 current", "node-2 unknown"], || states(&ns));
        ns.cli("holders secret/db --allow-untracked").exits(1).says("pod node-2: cannot ask the driver on node-2");
        drop(outage);
        eventually_eq("node-2 answers again", ["node-1 current", "node-2 old"], || states(&ns));
    }
}

#[test]
fn a_driver_with_no_port_is_asked_by_exec() {
    let _alone = alone();
    let (ns, pods) = old_on_both_nodes("exec");
    pods[0].restart();
    let _restore = driver::with_value("queryPort", "0", "9809");
    let ports = driver::pod().object()["spec"]["containers"][0]["ports"].to_string();
    assert!(!ports.contains("query"), "{ports}");
    eventually_eq("both drivers answer", ["node-1 current", "node-2 old"], || states(&ns));
}
