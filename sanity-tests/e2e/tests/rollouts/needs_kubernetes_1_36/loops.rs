//! Situations that could make the controller roll a workload forever, or twice for one change.

use std::time::{Duration, Instant};

use sanity_tests::*;

use super::app::{self, App, ROLLED_FOR, Route, current, events, let_the_controller_catch_up, server, write};

/// Kubelet keeps an immutable object while any pod on the node names it, so each new pod is behind from its start.
#[test]
fn an_immutable_secret_in_env_gets_one_rollout() {
    let _cluster = shared_cluster();
    let ns = app::namespace("immutable", "none");
    let replace = |value: &str| {
        ns.delete(SECRET, "db");
        ns.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "immutable": true, "stringData": {"key": value}}));
    };
    replace("v1");
    let web = App::start(&ns, "Deployment", &server("web", Route::Env).on(NODE_2), 1);
    web.wait_for("v1");
    replace("v2");
    eventually("it is left alone", || web.events("NotRolled").iter().any(|it| it.contains("immutable")));
    let_the_controller_catch_up(&ns);
    assert_eq!((web.rollouts(), web.values(), &*current(&web.pods()[0])), (1, vec!["v1".to_owned()], "False Old"));
}

#[test]
fn an_operator_that_puts_its_own_workload_back_causes_one_rollout() {
    let _cluster = shared_cluster();
    let ns = app::namespace("operator", "none");
    let mut manifest = App::manifest("Deployment", &server("web", Route::Env), 2);
    manifest["spec"]["minReadySeconds"] = 20.into();
    let web = App::of(&ns, &ns.create(&manifest));
    web.wait_for("v1");
    let mut undone = 0;
    let reconcile = || {
        if api::get(&web.path)["spec"]["template"]["metadata"]["annotations"][ROLLED_FOR].is_string() {
            ns.put_object(&manifest);
            undone += 1;
        }
        std::thread::sleep(Duration::from_millis(200));
    };
    meanwhile(reconcile, || {
        write(&ns, "v2");
        web.wait_for_event("RolloutUndone", 1);
        let_the_controller_catch_up(&ns);
    });
    assert_eq!((undone, web.events("RolloutHalted")), (1, vec![]));
}

/// The test makes the write that the program would make, as soon as each new pod runs.
#[test]
fn a_pod_that_writes_its_own_secret_at_each_start_gets_a_warning_and_longer_pauses() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("own-write");
    let web = App::start(&ns, "Deployment", &ns.worker("web", Failure::Crash), 1);
    web.wait_for("v1");
    let mut pauses = Vec::new();
    for rollout in 1..=7 {
        let (value, start) = (format!("start-{rollout}"), Instant::now());
        ns.write(&value);
        ns.without_a_halt("a pod starts with the new value", || web.values().contains(&value));
        pauses.push(start.elapsed());
    }
    let warnings = web.events("RolloutLooping");
    assert!(warnings.iter().any(|it| it.contains("downward.csi/ignore")), "no warning after {pauses:?}: {warnings:?}");
    // The seventh pause is 20 s. It may have begun a little before the write, when the sixth pod was created.
    assert!(pauses[6] > Duration::from_secs(15), "{pauses:?}");
}

#[test]
fn an_object_that_changes_every_second_is_rolled_after_a_minute_and_not_again_at_once() {
    let _cluster = shared_cluster();
    let ns = app::namespace("restless", "none");
    let web = App::start(&ns, "Deployment", &server("web", Route::Env), 1);
    web.wait_for("v1");
    let (mut version, start) = (1, Instant::now());
    let change = || {
        version += 1;
        write(&ns, &format!("v{version}"));
        std::thread::sleep(Duration::from_secs(1));
    };
    meanwhile(change, || {
        web.wait_for_event("RolloutFinished", 1);
        let_the_controller_catch_up(&ns);
        // On a busy machine the nodes' reports can pause for the quiet time, which allows one early rollout.
        assert!(web.rollouts() <= 1 + start.elapsed().as_secs() / 60, "{} in {:?}", web.rollouts(), start.elapsed());
    });
    web.wait_for(&format!("v{version}"));
}

#[test]
fn a_job_a_bare_pod_and_a_paused_deployment_are_left_with_an_event() {
    let _cluster = shared_cluster();
    let ns = app::namespace("left", "none");
    let job = ns.create(&server("job", Route::Env).workload("Job"));
    ns.start(&server("bare", Route::Env));
    let paused = App::start(&ns, "Deployment", &server("paused", Route::Env), 1);
    paused.wait_for("v1");
    let pods = || api::list(&ns.path("v1", "pods"));
    eventually_eq("all run", ["v1"; 3], || Vec::from_iter(pods().iter().map(app::ask)));
    api::patch(&paused.path, &json!({"spec": {"paused": true}}));
    let before = app::uids(&pods());
    write(&ns, "v2");
    for (name, cause) in [("job", "only a Deployment"), ("bare", "only a Deployment"), ("paused", "it is paused")] {
        eventually(&format!("{name} is told"), || events(&ns, name, "NotRolled").iter().any(|it| it.contains(cause)));
    }
    assert_eq!(app::uids(&pods()), before);
    assert_eq!(api::get(&ns.path("batch/v1", "jobs/job"))["spec"], job["spec"]);
    api::patch(&paused.path, &json!({"spec": {"paused": false}}));
    paused.wait_for("v2");
}

#[test]
fn the_annotation_survives_kubectl_apply_server_side_apply_and_helm() {
    let _cluster = shared_cluster();
    in_parallel(["client", "server", "helm"], |tool| {
        let (ns, chart) = (app::namespace(tool, "none"), tempfile::tempdir().unwrap());
        let mut manifest = App::manifest("Deployment", &server("web", Route::Env).annotation("own", "1"), 1);
        manifest["spec"]["template"]["spec"].as_object_mut().unwrap().remove("nodeName");
        let (chart, file) = (chart.path().to_str().unwrap(), chart.path().join("templates/web.yaml"));
        std::fs::create_dir(file.parent().unwrap()).unwrap();
        std::fs::write(format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
        let mut apply = |revision: &str| {
            manifest["metadata"]["labels"] = json!({"revision": revision});
            std::fs::write(&file, format!("{manifest:#}")).unwrap();
            let command = match tool {
                "client" => vec!["kubectl", "apply", "-f", file.to_str().unwrap()],
                "server" => vec!["kubectl", "apply", "--server-side", "-f", file.to_str().unwrap()],
                _ => vec!["helm", "upgrade", "--install", "web", chart],
            };
            node::run(&[&command[..], &["-n", &ns.name]].concat());
            api::get(&ns.path("apps/v1", "deployments/web"))
        };
        let web = App::of(&ns, &apply("1"));
        web.wait_for("v1");
        write(&ns, "v2");
        web.wait_for_event("RolloutFinished", 1);
        let before = api::get(&web.path)["spec"]["template"].take();
        assert!(before["metadata"]["annotations"][ROLLED_FOR].is_string());
        assert_eq!(apply("2")["spec"]["template"], before, "{tool}");
    });
}
