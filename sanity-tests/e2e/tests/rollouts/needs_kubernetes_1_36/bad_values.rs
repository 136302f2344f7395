//! A value on which the program exits.

use sanity_tests::*;

use super::app::{self, App, BAD, Route, ask, current, let_the_controller_catch_up, server, uids, write};

fn halts_and_then_finishes_after(kind: &str, cure: &str) {
    let _cluster = shared_cluster();
    let ns = app::namespace("bad", "never");
    let apps = ["a", "b", "c"].map(|name| App::start(&ns, kind, &server(name, Route::Volume), 2));
    apps.iter().for_each(|app| app.wait_for("v1"));
    write(&ns, BAD);

    let first = eventually("a rollout has failed", || apps.iter().find(|app| !app.events("RolloutHalted").is_empty()));
    let message = first.wait_for_event("RolloutHalted", 1);
    assert!(message.contains("secret/db@") && message.contains("crash loop"), "{message}");
    let others = || apps.iter().filter(|app| app.name != first.name);
    others().for_each(|app| assert!(app.wait_for_event("NotRolled", 1).contains("is halted")));
    let workload = format!("{}/{}/{}", ns.name, kind.to_lowercase(), first.name);
    let metrics = || Metrics::scrape(&driver::address_of(&driver::controller()).unwrap());
    let series = format!("downward_csi_rollout_halted{{workload=\"{workload}\",cause=\"crashLoop\"}} 1");
    let halted = || metrics().0.matches(&series).count();
    eventually_eq("the metric names it", 1, halted);

    // Neither a new label nor the same bytes in a new object are a new value. A container that restarts keeps the good files.
    ns.delete(SECRET, "db");
    eventually("its loss is reported", || first.ready().iter().all(|pod| current(pod) == "False Blocked"));
    write(&ns, BAD);
    api::patch(&ns.path("v1", "secrets/db"), &json!({"metadata": {"labels": {"a": "b"}}}));
    let survivors: Vec<_> = apps.iter().flat_map(App::ready).collect();
    assert_eq!(apps.iter().flat_map(App::pods).count() - survivors.len(), 1, "just one pod has failed");
    in_parallel(&survivors, |pod| drop(Pod::from_object(pod).restart()));
    survivors.iter().for_each(|pod| eventually_eq("it serves again", "v1", || ask(pod)));
    let_the_controller_catch_up(&ns);
    assert_eq!((first.rollouts(), others().map(App::rollouts).sum::<u64>()), (1, 0));

    write(&ns, cure);
    apps.iter().for_each(|app| app.wait_for(cure));
    ns.cli("holders secret/db --wait").exits(0);
    first.wait_for_event("RolloutFinished", 1);
    let after: Vec<_> = apps.iter().flat_map(App::pods).collect();
    let kept =
        Vec::from_iter(after.iter().filter(|pod| uids(&survivors).contains(&api::text(&pod["metadata"]["uid"]))));
    assert_eq!(kept.len(), if cure == "v1" { survivors.len() } else { 0 });
    assert!(kept.iter().all(|pod| current(pod) == "True CaughtUp"));
    assert_eq!(halted(), 0);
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
    let ns = app::namespace("bad-agent", "never");
    let agent = App::start(&ns, "DaemonSet", &server("agent", Route::Volume), 2);
    agent.wait_for("v1");
    write(&ns, BAD);
    agent.wait_for_event("RolloutHalted", 1);
    let [survivor] = &uids(&agent.ready())[..] else { panic!("expected one ready pod") };
    write(&ns, "v1");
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
