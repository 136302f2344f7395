//! Changing `nodeIdentity` and `podTokens` on a running cluster.

use std::sync::atomic::{AtomicUsize, Ordering};

use sanity_tests::audit::Mark;
use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::support::*;

const NODES: [Node; 2] = [NODE_1, NODE_2];

/// Upgrades the release as the manual does, and waits for the rollout.
fn set(values: &str) {
    node::cluster(&["install", "--reset-then-reuse-values", "--set", values]);
}

/// Returns a guard that restores this test program's usual chart values when it is dropped.
pub fn restore_afterwards() -> Outage {
    Outage::until_dropped(|| {
        driver::install_as(true);
        labelled_namespace("restored", "live");
    })
}

#[test]
fn a_driver_that_may_not_act_as_its_node_says_why_and_is_not_ready() {
    const WHY: &str = "does not let the driver act as its node: nodeIdentity needs";
    let _cluster = whole_cluster();
    let _restore = restore_afterwards();
    set("nodeIdentity=transition");
    let before = NODES.map(|node| driver::pod_on(node).uid);
    // Install the RBAC rules of `nodeIdentity: false` with a driver that is told `true`. The rollout cannot finish, so
    // do not wait for it.
    let chart = node::repository().join("deploy/chart").display().to_string();
    let values = "nodeIdentity=false,env.DOWNWARD_CSI_NODE_IDENTITY=true";
    node::run(&["helm", "upgrade", "downward-csi", &chart, "-n", driver::NAMESPACE, "--reuse-values", "--set", values]);

    let is_new = |pod: &Pod| !before.contains(&pod.uid);
    let driver = eventually("a new driver stands by", || NODES.into_iter().flat_map(driver::pods_on).find(is_new));
    eventually("the driver is serving", || driver.exec_in("driver", &["downward-csi", "probe"]));
    let readiness = || driver.exec_in("driver", &["downward-csi", "probe", "--ready"]);
    eventually("its log says why", || {
        // The API server remembers for 10 s that it allowed an impersonation, and a watch that it let open stays open.
        if readiness().is_ok() {
            driver.restart();
        }
        let logs =
            api::request("GET", &format!("{}/log", driver.path()), &Value::Null).map_err(|error| error.message)?;
        let logs = logs.to_string();
        if logs.contains(WHY) { Ok(()) } else { Err(logs) }
    });
    eventually("its probe says why", || readiness().is_err_and(|refusal| refusal.contains(WHY)));
    eventually("kubelet finds it not ready", || {
        driver.events().iter().any(|event| event["message"].to_string().contains("Readiness probe failed"))
    });
    eventually("its status says so", || driver.object()["status"]["containerStatuses"][0]["ready"] == false);
    assert_eq!(NODES.map(|node| driver::pod_on(node).uid), before, "an old driver has given way");
}

#[test]
fn without_pod_tokens_adopted_pods_outlive_their_account_and_others_are_told_of_from() {
    let _cluster = whole_cluster();
    let _restore = restore_afterwards();
    set("podTokens=false");
    let ns = namespace("tokenless");
    ns.allow(ACCOUNT, SECRET, &["db"]);
    let direct = ns.start(&PodSpec::new("direct").volume("v", &[("secrets", "db")]));
    direct.wait_for_event("FailedMount", &["podTokens", "from"]);
    assert!(!direct.has_started());

    let mark = Mark::now();
    let pod = ns.run(&labelled("web", "live").volume("context", &[]));
    assert_eq!(adopted(&pod.object()), ["downward-0 db live"]);
    assert_eq!(pod.exec("cat /db/key /context/topology/zone").unwrap(), "v1z1");
    api::delete(&ns.path("v1", &format!("serviceaccounts/{ACCOUNT}")));
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.main().wait_for("db/key", "v2");
    assert_eq!(pod.restart().text("db/key"), "v2");
    let requests = mark.since(&format!("/namespaces/{}/serviceaccounts/{ACCOUNT}/token", ns.name));
    assert!(requests.is_empty(), "{requests:?}");
}

/// A pod that works with either identity: its account has a Role for `db`, which it reads by name and through `from`.
fn with_a_role(name: &str, node: Node) -> PodSpec {
    let mut spec = PodSpec::new(name).on(node).volume("through", &[("from", "source"), ("refresh", "live")]);
    spec.0["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "source", "secret": {"secretName": "db"}}));
    spec.volume("direct", &[("secrets", "db"), ("topology", "zone"), ("owners", "direct"), ("refresh", "live")])
}

/// One pod on each node. A change of `nodeIdentity` must not affect these pods.
pub struct Witnesses {
    ns: Namespace,
    pods: [(Pod, Container); 2],
    rounds: AtomicUsize,
}

impl Witnesses {
    const FILES: [&str; 2] = ["through/key", "direct/secrets/db/key"];

    pub fn start() -> Self {
        let ns = Namespace::with_objects("witness", &["db"]);
        let pods = NODES.map(|node| ns.run(&with_a_role(node.name, node))).map(|pod| (pod.clone(), pod.main()));
        Self { ns, pods, rounds: AtomicUsize::new(0) }
    }

    fn assert_files_are_there(&self) {
        for (_, container) in &self.pods {
            assert!(Self::FILES.iter().all(|file| container.text(file).starts_with('v')));
            assert!(container.text("direct/topology/zone").starts_with('z'));
        }
    }

    /// Rotates the Secret, and expects the new value in each running pod and in a new pod on each node.
    pub fn rotate_and_start_pods(&self) {
        let value = format!("v{}", self.rounds.fetch_add(1, Ordering::Relaxed) + 2);
        self.ns.put(SECRET, "db", &[("key", &value)]);
        in_parallel(&self.pods, |(pod, container)| {
            let new = self.ns.start(&with_a_role(&format!("{}-{value}", pod.name), pod.node()));
            eventually(&format!("{} has {value}", pod.name), || {
                self.assert_files_are_there();
                let arrived = Self::FILES.iter().all(|file| container.text(file) == value);
                // A restarted driver has no pod token until kubelet publishes again, which could take 90 s.
                if !arrived {
                    pod.republish();
                }
                arrived
            });
            eventually("the new pod runs", || {
                self.assert_files_are_there();
                new.has_started()
            });
            assert_eq!(Self::FILES.map(|file| new.main().text(file)), [&*value; 2]);
            new.delete();
        });
    }

    /// Changes `nodeIdentity` while rotations and new pods keep coming.
    fn see(&self, node_identity: &str) {
        meanwhile(|| self.rotate_and_start_pods(), || set(&format!("nodeIdentity={node_identity}")));
        self.rotate_and_start_pods();
        for (pod, container) in &self.pods {
            assert_eq!(pod.main().id, container.id);
        }
    }
}

/// Replaces the pods of the DaemonSet `web`, and returns the new pods.
fn replace_pods(ns: &Namespace) -> Vec<Pod> {
    kubectl(&ns.name, &["rollout", "restart", "daemonset/web"], "");
    rolled_out(ns)
}

fn rolled_out(ns: &Namespace) -> Vec<Pod> {
    kubectl(&ns.name, &["rollout", "status", "daemonset/web", &format!("--timeout={}s", patience().as_secs())], "");
    let pods = ns.pods("app=web");
    assert_eq!(pods.len(), 2);
    pods
}

/// How many of the namespace's volumes `downward-csi volumes` shows on the driver.
fn listed_as_adopted(ns: &Namespace) -> usize {
    let ran = ns.cli("volumes -o json");
    let document: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    document["volumes"].as_array().unwrap().iter().filter(|row| row["servedBy"] == "driver").count()
}

#[test]
fn node_identity_goes_off_and_on_in_the_manuals_order_and_pods_notice_nothing() {
    let _cluster = whole_cluster();
    let _restore = restore_afterwards();
    let witnesses = Witnesses::start();
    let shop = labelled_namespace("shop", "live");
    shop.create(&ordinary("web").with_spec(json!({"nodeName": null})).workload("DaemonSet"));
    let assert_rotation_reaches = |pods: &[Pod], value| {
        shop.put(SECRET, "db", &[("key", value)]);
        pods.iter().for_each(|pod| pod.target("db").wait_for("key", value));
    };
    let pods = rolled_out(&shop);
    assert_eq!(listed_as_adopted(&shop), 2);

    witnesses.see("transition");
    assert_rotation_reaches(&pods, "in transition");
    wait_for_policy(&shop, false);
    replace_pods(&shop);
    eventually_eq("no pod is adopted", 0, || listed_as_adopted(&shop));
    witnesses.see("false");

    witnesses.see("transition");
    witnesses.see("true");
    wait_for_policy(&shop, true);
    assert_rotation_reaches(&replace_pods(&shop), "adopted again");
}
