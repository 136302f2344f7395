//! What a trial waits for, and what it must leave alone.

use sanity_tests::*;

use super::app::{self, App, BAD, ROLLED_FOR, let_the_controller_catch_up};

/// Creates a PodDisruptionBudget for the workload's pods, and returns its path once Kubernetes enforces it.
fn budget(ns: &Namespace, app: &App, max_unavailable: u32) -> String {
    ns.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app.name},
        "spec": {"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app.name}}},
    }));
    let path = ns.path("policy/v1", &format!("poddisruptionbudgets/{}", app.name));
    eventually("the budget has a status", || api::get(&path)["status"]["observedGeneration"] == 1);
    path
}

#[test]
fn a_crash_after_twelve_seconds_costs_four_deployments_no_pod() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("late");
    // This probe never fails. It extends the tests' short trial to about the default of 30 s.
    let liveness = json!({"livenessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 8, "timeoutSeconds": 5}});
    let pod = |name| ns.worker(name, Failure::LateCrash(12)).with_container(liveness.clone());
    let apps = ["a", "b", "c", "d"].map(|name| App::start(&ns, "Deployment", &pod(name), 1));
    apps.iter().for_each(|app| app.wait_for("v1"));
    let history = PodHistory::start(&ns);
    ns.write(BAD);
    history.losing_at_most(0, "the rollout is halted", || ns.halt());
    assert_eq!(history.created(), ["a"]);
    let_the_controller_catch_up(&ns);
    history.assert_lost_at_most(0);
    apps.iter().for_each(|app| assert_eq!(app.events("RolloutFinished"), [""; 0], "{}", app.name));
}

#[test]
fn a_disruption_budget_makes_a_workload_stuck_and_is_never_bypassed() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("budget");
    let guarded = App::start(&ns, "StatefulSet", &ns.worker("guarded", Failure::Crash), 2);
    guarded.wait_for("v1");
    let (history, budget) = (PodHistory::start(&ns), budget(&ns, &guarded, 0));
    // This workload comes later in the order, and the history does not count its pod as lost.
    let [next] = app::databases(&ns, ["next"]);
    ns.write("v2");

    history.losing_at_most(0, "the workload is stuck", || guarded.events("RolloutStuck").pop());
    history.losing_at_most(0, "the next workload has its turn", || next.serves("v2"));
    history.losing_at_most(0, "the Rotation is incomplete", || ns.status()["phase"] == "Incomplete");
    assert_eq!((ns.state_of("statefulset/guarded"), guarded.rollouts()), (json!("Stuck"), 0));

    api::delete(&budget);
    ns.without_a_halt("the workload is rolled", || guarded.serves("v2"));
    ns.wait_for_phase("Complete");
}

#[test]
fn a_pod_that_is_unready_for_a_while_during_a_rollout_is_not_deleted() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("recovering");
    let check = json!({"command": ["test", "!", "-e", "/dev/shm/recovering"]});
    let probe = json!({"readinessProbe": {"exec": check, "periodSeconds": 2, "failureThreshold": 1}});
    let pod = ns.worker("db", Failure::Crash).with_container(probe);
    // The pause after each new pod gives the test time to act in the middle of the rollout.
    let db = App::start_with(&ns, "StatefulSet", &pod, 2, json!({"minReadySeconds": 15}));
    eventually("the pods are available", || api::get(&db.path)["status"]["availableReplicas"] == 2);
    budget(&ns, &db, 1);
    ns.write("v2");

    let ready_with = |value| db.ready().into_iter().find(|pod| app::ask(pod) == value);
    eventually("the first new pod is ready", || ready_with("v2"));
    let old = Pod::from_object(&ready_with("v1").expect("an old pod"));
    old.exec("touch /dev/shm/recovering").unwrap();
    eventually("the old pod is unready", || ready_with("v1").is_none());
    let_the_controller_catch_up(&Tenant::new("beside-recovering"));
    assert!(app::uids(&db.pods()).contains(&old.uid), "the recovering pod {} was deleted", old.name);

    old.exec("rm /dev/shm/recovering").unwrap();
    ns.without_a_halt("the rollout ends", || db.serves("v2"));
}

#[test]
fn min_ready_seconds_is_left_alone_if_another_manager_owns_it() {
    let _cluster = shared_cluster();
    in_parallel([(1, 0), (2, 0), (2, 3)], |(replicas, seconds)| {
        let ns = Tenant::new("owned");
        let mut manifest = App::manifest("Deployment", &ns.worker("web", Failure::Crash), replicas);
        manifest["spec"]["minReadySeconds"] = seconds.into();
        let command = ["kubectl", "apply", "--server-side", "--field-manager=gitops", "-n", &ns.name, "-f", "-"];
        let apply = || node::try_run(&command, &manifest.to_string()).expect("an apply with no conflict");
        apply();
        let web = App::of(&ns, &manifest);
        web.wait_for("v1");
        let versions = api::watch(&ns.path("apps/v1", "deployments"), "web");

        ns.write("v2");
        eventually("the trial has begun", || web.values().contains(&"v2".to_owned()));
        apply();
        web.wait_for_event("RolloutFinished", 1);
        apply();
        web.wait_for("v2");
        assert!(api::get(&web.path)["spec"]["template"]["metadata"]["annotations"][ROLLED_FOR].is_string());

        api::delete(&web.path);
        for event in versions.take_while(|event| event["type"] != "DELETED") {
            assert_eq!(event["object"]["spec"]["minReadySeconds"].as_u64().unwrap_or(0), seconds);
        }
    });
}
