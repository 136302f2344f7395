//! A halt belongs to the Secret. While it lasts, no further healthy pod is taken away for that Secret.

use std::time::{Duration, Instant};

use sanity_tests::*;

use super::app::{self, App, BAD, current, databases, halt_one, let_the_controller_catch_up};

/// Checks that the controller, after time enough to act, has taken no second pod and still reports the halt.
#[track_caller]
fn assert_still_halted(ns: &Tenant, history: &PodHistory) {
    let_the_controller_catch_up(ns);
    history.assert_lost_at_most(1);
    ns.wait_for_phase("Halted");
}

#[test]
fn writes_of_an_unused_key_take_no_further_pod() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("unused-key");
    let apps = databases(&ns, ["a", "b", "c"]);
    let history = PodHistory::start(&ns);
    halt_one(&ns, &history, &apps);
    for other in ["1", "2"] {
        ns.put(SECRET, &ns.secret, &[("key", BAD), ("other", other)]);
        assert_still_halted(&ns, &history);
    }
}

#[test]
fn further_bad_values_are_tried_only_on_the_workload_that_failed() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("more-bad");
    let apps = databases(&ns, ["a", "b", "c"]);
    let history = PodHistory::start(&ns);
    let failed = halt_one(&ns, &history, &apps);
    for value in ["bad-2", "bad-3"] {
        ns.write(value);
        // The failed pod gets the value either when it is replaced or when kubelet restarts its container.
        let before = failed.pods();
        let earlier =
            |pod: &Value| before.iter().find(|it| it["metadata"]["uid"] == pod["metadata"]["uid"]).map(restarts);
        history.losing_at_most(1, "the failed workload has crashed on the new value", || {
            failed.pods().iter().any(|pod| restarts(pod) >= earlier(pod).unwrap_or(0) + 2)
        });
    }
    assert_still_halted(&ns, &history);

    ns.write("v2");
    apps.iter().for_each(|app| app.wait_for("v2"));
    ns.wait_for_phase("Complete");
}

#[test]
fn scaling_the_failed_workload_to_zero_does_not_end_the_halt() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("to-zero");
    let apps = databases(&ns, ["a", "b"]);
    let history = PodHistory::start(&ns);
    let failed = halt_one(&ns, &history, &apps);
    api::patch(&failed.path, &json!({"spec": {"replicas": 0}}));

    // The controller has several rules that act after a minute, and the halt must outlast all of them.
    let scaled = Instant::now();
    while scaled.elapsed() < Duration::from_secs(70) {
        let_the_controller_catch_up(&ns);
        history.assert_lost_at_most(1);
    }
    assert_still_halted(&ns, &history);
    assert_eq!(failed.events("RolloutFinished"), [""; 0]);
}

#[test]
fn undoing_a_rollout_that_never_becomes_ready_halts_the_secret() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("undo");
    let start = |name| App::start_with(&ns, "Deployment", &ns.worker(name, Failure::NeverReady), 1, app::recreate());
    let apps = ["a", "b"].map(start);
    apps.iter().for_each(|app| app.wait_for("v1"));
    let history = PodHistory::start(&ns);
    ns.write(BAD);
    let is_trial_pod = |pod: &Value| pod["status"]["phase"] == "Running" && app::ask(pod) == BAD;
    let tried = eventually("a trial pod runs", || apps.iter().find(|app| app.pods().iter().any(is_trial_pod)));

    node::run(&["kubectl", "rollout", "undo", "-n", &ns.name, &format!("deployment/{}", tried.name)]);
    history.losing_at_most(1, "the Rotation is halted", || ns.status()["phase"] == "Halted");
    assert_still_halted(&ns, &history);
}

/// A GitOps tool that heals drift puts the bad value back after someone has reverted it with kubectl.
#[test]
fn a_bad_value_that_comes_back_after_a_revert_reaches_no_other_workload() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("self-heal");
    let apps = databases(&ns, ["a", "b", "c"]);
    let history = PodHistory::start(&ns);
    let failed = halt_one(&ns, &history, &apps);
    let others = || apps.iter().filter(|app| app.name != failed.name).flat_map(App::pods);

    // The bad value comes back at once, then after the failed pod has recovered, and then after the halt has ended.
    let moments: [(&str, &dyn Fn() -> bool); 3] = [
        ("the other pods have caught up", &|| others().all(|pod| current(&pod) == "True CaughtUp")),
        ("the failed workload is back", &|| failed.serves("v1").is_ok()),
        ("the halt has ended", &|| ns.status()["phase"] == "Complete"),
    ];
    for (moment, has_come) in moments {
        ns.write("v1");
        history.losing_at_most(1, moment, has_come);
        ns.write(BAD);
        assert_still_halted(&ns, &history);
    }
}

#[test]
fn another_secret_reaches_the_workloads_that_do_not_use_the_halted_one() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("two-secrets");
    let shared = format!("{}-shared", ns.secret);
    ns.put(SECRET, &shared, &[("key", "v1")]);
    let from_shared = |name| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": shared, "key": "key"}}});
    let mut uses_both = ns.worker("a", Failure::Crash);
    uses_both.0["spec"]["containers"][0]["env"].as_array_mut().unwrap().push(from_shared("other"));
    let uses_shared = ns.worker("b", Failure::Crash).with_container(json!({"env": [from_shared("key")]}));
    let [a, b] = [uses_both, uses_shared].map(|pod| App::start(&ns, "Deployment", &pod, 1));
    [&a, &b].iter().for_each(|app| app.wait_for("v1"));
    ns.write(BAD);
    a.wait_for_event("RolloutHalted", 1);
    let survivor = app::uids(&a.ready());

    ns.put(SECRET, &shared, &[("key", "v2")]);
    b.wait_for("v2");
    assert_eq!(app::uids(&a.ready()), survivor);
    assert_eq!(ns.status()["phase"], "Halted");
}

#[test]
fn holders_waits_for_a_fix_with_which_the_only_pod_has_restarted_by_itself() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("own-restart");
    let probe = json!({"readinessProbe": {"periodSeconds": 2, "initialDelaySeconds": 8}});
    let slow = ns.worker("a", Failure::Crash).with_container(probe);
    let apps = [App::start(&ns, "StatefulSet", &slow, 1)];
    apps[0].wait_for("v1");
    let failed = halt_one(&ns, &PodHistory::start(&ns), &apps);
    // While the rotation is suspended, the controller does not replace the failed pod, so kubelet restarts it first.
    let object = format!("secret/{}", ns.secret);
    ns.cli(&format!("suspend {object}")).exits(0);
    let before = app::uids(&failed.pods());
    ns.write("v2");
    eventually("the controller has noticed the fix", || ns.state_of("statefulset/a") != "Failed");
    ns.cli(&format!("holders {object} --wait --timeout {}", patience().as_secs())).exits(0);
    assert_eq!((app::uids(&failed.pods()), failed.values()), (before, vec!["v2".to_owned()]));
}
