//! The upgrade from the release at commit 3571b58, whose controller kept its record of each workload's rollout in a
//! Lease.

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::{assert_driver_is_from, install_the_release, uninstall};

const RECORD: &str = "downward.csi/rollout";
const NAMES: [&str; 2] = ["a", "b"];

/// A namespace with two StatefulSets of one worker each.
struct Site {
    ns: Tenant,
    history: PodHistory,
}

impl Site {
    fn start(prefix: &str, adjust: impl Fn(PodSpec) -> PodSpec) -> Self {
        let ns = Tenant::new(prefix);
        for name in NAMES {
            ns.create(&adjust(ns.worker(name, Failure::Crash)).workload("StatefulSet"));
        }
        eventually_eq("the workers are ready", ["v1"; 2], || ready_values(&ns));
        Self { history: PodHistory::start(&ns), ns }
    }

    /// The name of the StatefulSet whose pod was replaced first.
    fn first(&self) -> String {
        eventually("a pod has been replaced", || self.history.created().into_iter().next())
    }

    /// The URL path of the Lease in which 3571b58 records the rollout of the StatefulSet that went first.
    fn lease(&self) -> String {
        let workload = api::get(&self.ns.path("apps/v1", &format!("statefulsets/{}", self.first())));
        let uid = api::text(&workload["metadata"]["uid"]);
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/rollout-{uid}", driver::NAMESPACE)
    }

    #[track_caller]
    fn wait_for_record(&self, words: &str) {
        eventually(&format!("the record in {} has {words}", self.ns.name), || {
            let lease = api::find(&self.lease()).unwrap_or_default();
            lease["metadata"]["annotations"][RECORD].as_str().is_some_and(|record| record.contains(words))
        });
    }

    #[track_caller]
    fn wait_for_halt(&self, cause: &str) {
        self.history.losing_at_most(1, "the Rotation is halted", || self.ns.status()["phase"] == "Halted");
        let workload = format!("{}/statefulset/{}", self.ns.name, self.first());
        eventually(&format!("the metric has the cause {cause}"), || driver::reports_halt(&workload, cause));
    }

    #[track_caller]
    fn wait_for(&self, value: &str) {
        eventually_eq(&format!("the workers in {} have {value}", self.ns.name), [value; 2], || ready_values(&self.ns));
        self.ns.wait_for_phase("Complete");
    }
}

fn ready_values(ns: &Namespace) -> Vec<String> {
    api::list(&ns.path("v1", "pods")).iter().filter(|pod| is_healthy(pod)).filter_map(worker_value).collect()
}

#[test]
fn rollouts_and_halts_of_3571b58_carry_over_needs_kubernetes_1_36() {
    let _alone = alone();
    uninstall();
    install_the_release("3571b58", "nodeIdentity=true,rollouts.enabled=true");
    let _uninstall = Outage::until_dropped(uninstall);

    // A pod with a new value stays unready until the test creates the file `open`, so its rollout stays under way.
    let gate = tempfile::tempdir().unwrap();
    let under_way = Site::start("under-way", |pod| {
        let check = json!({"command": ["sh", "-c", "[ $key = v1 ] || [ -e /gate/open ]"]});
        pod.any_volume("gate", json!({"hostPath": {"path": gate.path()}}))
            .with_container(json!({"readinessProbe": {"exec": check, "periodSeconds": 2}}))
    });
    let [halted, unreadable] = ["halted", "unreadable"].map(|prefix| Site::start(prefix, |pod| pod));
    under_way.ns.write("v2");
    [&halted, &unreadable].iter().for_each(|site| drop(site.ns.write("bad")));
    under_way.wait_for_record(r#""phase":"rolling""#);
    [&halted, &unreadable].iter().for_each(|site| site.wait_for_record(r#""phase":{"halted""#));
    let damaged = r#"{"format":1,"workload":"#;
    api::patch(&unreadable.lease(), &json!({"metadata": {"annotations": {RECORD: damaged}}}));

    node::cluster(&["install", "--reset-then-reuse-values", "--set", "rollouts.trial=10s"]);
    assert_driver_is_from(&std::env::var("DRIVER_IMAGE").expect("`cluster run` sets DRIVER_IMAGE"));
    halted.wait_for_halt("crashLoop");
    unreadable.wait_for_halt("unreadable");
    for site in [&under_way, &halted] {
        eventually("the imported Lease is deleted", || api::find(&site.lease()).is_none());
    }

    // The rollout that was under way keeps its pod and its turn, and then finishes.
    under_way.history.losing_at_most(1, "the Rotation is rolling", || under_way.ns.status()["phase"] == "Rolling");
    std::fs::write(gate.path().join("open"), "").unwrap();
    under_way.wait_for("v2");
    let mut replaced = under_way.history.created();
    replaced.sort();
    assert_eq!((replaced, under_way.ns.halt()), (NAMES.map(str::to_owned).into(), None));

    // The controller has finished two trials by now, and so has had time to act on the other namespaces.
    for site in [&halted, &unreadable] {
        site.history.assert_lost_at_most(1);
        assert_eq!(site.ns.status()["phase"], "Halted");
    }
    assert_eq!(api::get(&unreadable.lease())["metadata"]["annotations"][RECORD], damaged);

    // A good value ends both halts. The Lease that was kept does not halt the Secret again at the next start.
    [&halted, &unreadable].iter().for_each(|site| drop(site.ns.write("v2")));
    [&halted, &unreadable].iter().for_each(|site| site.wait_for("v2"));
    driver::controller().restart();
    under_way.ns.write("v3");
    under_way.wait_for("v3");
    assert_eq!(unreadable.ns.status()["phase"], "Complete");
}
