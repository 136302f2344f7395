//! A trial pod that crashes while its kubelet reports nothing, as on an overloaded node.

use sanity_tests::*;

use super::app::{self, App, BAD};

fn crash_while_kubelet_is_silent(strategy: Value, may_lose: usize) {
    let _cluster = whole_cluster();
    let ns = Tenant::new("late-status");
    // The pod must become ready before its first crash, even if kubelet skips the probe at the container's start.
    let probe = json!({"readinessProbe": {"periodSeconds": 1}});
    let pod = ns.worker("app", Failure::LateCrash(10)).with_container(probe).on(NODE_2);
    let app = App::start_with(&ns, "Deployment", &pod, 3, strategy);
    app.wait_for("v1");
    let kubelet = std::fs::read_to_string(node::state().join("kubelet-2.pid")).unwrap().trim().parse().unwrap();
    let history = PodHistory::start(&ns);

    ns.write(BAD);
    let trial_pod = eventually("the trial pod is ready", || app.ready().into_iter().find(|pod| app::ask(pod) == BAD));
    let paused = node::pause(kubelet);
    history.losing_at_most(may_lose, "the trial pod's program exits", || worker_value(&trial_pod).is_none());
    let path = ns.path("v1", &format!("pods/{}", api::text(&trial_pod["metadata"]["name"])));
    let stale = history.losing_at_most(may_lose, "the controller asks for a fresh status", || {
        Some(api::get(&path)).filter(|pod| pod["metadata"]["generation"] != trial_pod["metadata"]["generation"])
    });
    assert!(is_healthy(&stale) && restarts(&stale) == 0, "the status must still hide the crash");

    drop(paused);
    history.losing_at_most(may_lose, "the rollout is halted", || ns.halt());
    assert_eq!(history.created().len(), 1);
}

#[test]
fn a_crash_that_kubelet_reports_late_costs_no_second_pod() {
    crash_while_kubelet_is_silent(app::recreate(), 1);
}

#[test]
fn a_crash_that_kubelet_reports_late_costs_a_workload_that_surges_no_pod() {
    crash_while_kubelet_is_silent(json!({}), 0);
}
