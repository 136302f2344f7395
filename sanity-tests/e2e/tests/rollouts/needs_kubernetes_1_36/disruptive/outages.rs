//! Secrets that change while the controller, a driver or the API server is down.

use nix::sys::signal::Signal;
use sanity_tests::driver::controller;
use sanity_tests::*;

use super::app::{self, App, Route, current, let_the_controller_catch_up, server, write};

#[test]
fn nothing_is_missed_or_repeated_across_kills_and_an_outage() {
    let _cluster = whole_cluster();
    let ns = app::namespace("outages", "never");
    let start = |name, route| App::start(&ns, "Deployment", &server(name, route).on(NODE_1), 1);
    let apps = [start("env", Route::Env), start("files", Route::Volume)];
    let finish = |round: usize| {
        for app in &apps {
            app.wait_for(&format!("v{}", round + 1));
            app.wait_for_event("RolloutFinished", round);
            assert_eq!(app.rollouts(), round as u64, "{}", app.name);
        }
    };
    apps.iter().for_each(|app| app.wait_for("v1"));

    // The controller is frozen during the change, and is killed again in the middle of a rollout.
    node::signal(controller().main().pid, Signal::SIGSTOP);
    write(&ns, "v2");
    eventually_eq("the node has reported", "False Old", || current(&apps[0].pods()[0]));
    controller().restart();
    eventually("a rollout has begun", || apps.iter().any(|app| app.rollouts() > 0));
    controller().restart();
    finish(1);

    // The driver is frozen while the Secret is deleted and created again.
    node::signal(driver::container().pid, Signal::SIGSTOP);
    ns.delete(SECRET, "db");
    write(&ns, "v3");
    driver::crash();
    finish(2);

    write(&ns, "v4");
    drop(node::hold("apiserver"));
    finish(3);
}

/// A restarted driver knows only the Secret's newest version, which is not the version that failed.
#[test]
fn a_halt_outlasts_a_new_annotation_and_restarts_of_the_drivers_and_the_controller() {
    let _cluster = whole_cluster();
    let ns = Tenant::new("restarts");
    let apps = app::databases(&ns, ["a", "b"]);
    let history = PodHistory::start(&ns);
    app::halt_one(&ns, &history, &apps);

    api::patch(&ns.secret_path(), &json!({"metadata": {"annotations": {"example.com/note": "x"}}}));
    in_parallel(Node::all(), |node| drop(driver::pod_on(node).restart()));
    let_the_controller_catch_up(&ns);
    history.assert_lost_at_most(1);

    controller().restart();
    let_the_controller_catch_up(&ns);
    history.assert_lost_at_most(1);
    assert_eq!(ns.status()["phase"], "Halted");
}
