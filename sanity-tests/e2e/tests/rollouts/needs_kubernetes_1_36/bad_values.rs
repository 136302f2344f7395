//! A value that makes the program exit halts the rollout, and a revert or a fix lets it finish.

use sanity_tests::*;

use super::app::{self, App, BAD, Route, ask, current, let_the_controller_catch_up, server, server_of, uids, write};

fn halts_and_then_finishes_after(kind: &str, cure: &str) {
    let _cluster = shared_cluster();
    let ns = app::tenant("bad", "never");
    let apps = ["a", "b", "c"].map(|name| App::start(&ns, kind, &server_of(&ns.secret, name, Route::Volume), 2));
    apps.iter().for_each(|app| app.wait_for("v1"));
    let [first, others @ ..] = &apps;
    let (history, may_lose) = (PodHistory::start(&ns), usize::from(kind == "StatefulSet"));
    let version = ns.write(BAD);

    let message = history.losing_at_most(may_lose, "the first workload fails", || first.events("RolloutHalted").pop());
    assert!(message.contains(&version) && message.contains("crash loop"), "{message}");
    others.iter().for_each(|app| assert!(app.wait_for_event("NotRolled", 1).contains("is halted")));
    let workload = format!("{}/{}/{}", ns.name, kind.to_lowercase(), first.name);
    eventually("the metric names the workload", || driver::reports_halt(&workload, "crashLoop"));
    assert_eq!(history.created(), ["a"], "just one pod has failed");

    // Neither a new label nor the same bytes in a new object end the halt. A container that restarts keeps the good files.
    ns.delete(SECRET, &ns.secret);
    eventually("its loss is reported", || first.ready().iter().all(|pod| current(pod) == "False Blocked"));
    ns.write(BAD);
    api::patch(&ns.secret_path(), &json!({"metadata": {"labels": {"a": "b"}}}));
    let survivors = history.survivors();
    assert_eq!(survivors.len(), 6 - may_lose);
    in_parallel(&survivors, |pod| drop(Pod::from_object(pod).restart()));
    survivors.iter().for_each(|pod| eventually_eq("it serves again", "v1", || ask(pod)));
    let_the_controller_catch_up(&ns);
    for app in others {
        assert_eq!((app.rollouts(), app.events("RolloutStarted")), (0, vec![]), "{}", app.name);
    }
    assert_eq!(ns.status()["phase"], "Halted");

    ns.write(cure);
    apps.iter().for_each(|app| app.wait_for(cure));
    ns.cli(&format!("holders secret/{} --wait", ns.secret)).exits(0);
    first.wait_for_event("RolloutFinished", 1);
    let after: Vec<_> = apps.iter().flat_map(App::pods).collect();
    let kept =
        Vec::from_iter(after.iter().filter(|pod| uids(&survivors).contains(&api::text(&pod["metadata"]["uid"]))));
    assert_eq!(kept.len(), if cure == "v1" { survivors.len() } else { 0 });
    assert!(kept.iter().all(|pod| current(pod) == "True CaughtUp"));
    eventually("the metric reports no halt", || !driver::reports_halt(&workload, "crashLoop"));
    assert_eq!(api::get(&first.path)["spec"].get("minReadySeconds"), None);
    apps.iter().for_each(|app| api::delete(&app.path));
}

#[test]
fn a_revert_keeps_the_healthy_pods_of_a_deployment() {
    halts_and_then_finishes_after("Deployment", "v1");
}

#[test]
fn a_revert_keeps_the_healthy_pods_of_a_stateful_set() {
    halts_and_then_finishes_after("StatefulSet", "v1");
}

#[test]
fn a_mended_value_reaches_every_deployment() {
    halts_and_then_finishes_after("Deployment", "v2");
}

#[test]
fn a_mended_value_reaches_every_stateful_set() {
    halts_and_then_finishes_after("StatefulSet", "v2");
}

#[test]
fn a_revert_keeps_the_healthy_pod_of_a_daemon_set() {
    let _cluster = shared_cluster();
    let ns = app::tenant("bad-agent", "never");
    let agent = App::start(&ns, "DaemonSet", &server_of(&ns.secret, "agent", Route::Volume), 2);
    agent.wait_for("v1");
    ns.write(BAD);
    agent.wait_for_event("RolloutHalted", 1);
    let [survivor] = &uids(&agent.ready())[..] else { panic!("expected one ready pod") };
    ns.write("v1");
    agent.wait_for_event("RolloutFinished", 1);
    agent.wait_for("v1");
    assert!(uids(&agent.pods()).contains(survivor));
}

/// The failed container gets the good value at its next start, so Kubernetes may go on before the controller reverts.
#[test]
fn a_revert_of_a_variable_finishes_with_no_adoption() {
    let _cluster = shared_cluster();
    let ns = app::namespace("bad-env", "none");
    let web = App::start(&ns, "Deployment", &server("web", Route::Env), 2);
    web.wait_for("v1");
    write(&ns, BAD);
    web.wait_for_event("RolloutHalted", 1);
    assert_eq!(web.ready().len(), 2);
    write(&ns, "v1");
    web.wait_for("v1");
    ns.cli("holders secret/db --wait").exits(0);
}

#[test]
fn after_a_revert_of_a_recreate_deployment_the_event_does_not_name_the_bad_version() {
    let _cluster = shared_cluster();
    in_parallel([1, 2], |replicas| {
        let ns = Tenant::new("reverted");
        let web = App::start_with(&ns, "Deployment", &ns.worker("web", Failure::Crash), replicas, app::recreate());
        web.wait_for("v1");
        ns.write(BAD);
        web.wait_for_event("RolloutHalted", 1);
        let reverted = ns.write("v1");
        let message = web.wait_for_event("RolloutFinished", 1);
        // If the failed container has restarted with the reverted value by itself, no node has reported its version.
        let expected = if message.contains('@') { &reverted } else { &ns.secret };
        assert!(message.contains(expected), "the pods have {reverted}, and the Event says: {message}");
        web.wait_for("v1");
    });
}

#[test]
fn a_lost_key_rolls_nothing_until_it_is_back() {
    let _cluster = shared_cluster();
    let ns = app::namespace("lost", "none");
    let web = App::start(&ns, "Deployment", &server("web", Route::Env), 1);
    web.wait_for("v1");
    ns.delete(SECRET, "db");
    assert!(web.wait_for_event("NotRolled", 1).contains("new pods would not start"));
    assert_eq!((web.rollouts(), &*current(&web.pods()[0])), (0, "False Blocked"));
    ns.put(SECRET, "db", &[("misspelt", "v2")]);
    let_the_controller_catch_up(&ns);
    assert_eq!(web.rollouts(), 0);
    write(&ns, "v2");
    web.wait_for("v2");
}
