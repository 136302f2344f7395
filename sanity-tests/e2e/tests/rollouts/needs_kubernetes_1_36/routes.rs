//! One write of a Secret reaches every kind of workload, however the workload uses the Secret, with no further command.

use sanity_tests::*;

use super::app::{self, App, ROUTES, Route, ask, server, server_of, write};

#[test]
fn soak_every_kind_of_workload_gets_a_change_by_every_route() {
    let _cluster = shared_cluster();
    // Each shift pairs every kind of workload with a different route. The six shifts together cover every pair.
    for shift in 0..count(1, ROUTES.len()) {
        in_parallel(["none", "live", "onRestart", "never"].into_iter().enumerate(), |(row, adopt)| {
            let ns = app::tenant("routes", adopt);
            let kinds = ["Deployment", "StatefulSet", "DaemonSet"].into_iter().enumerate();
            let apps = Vec::from_iter(kinds.map(|(column, kind)| {
                let route = ROUTES[(shift + row * 3 + column + row / 2) % ROUTES.len()];
                App::start(&ns, kind, &server_of(&ns.secret, &format!("{kind}-{route:?}").to_lowercase(), route), 1)
            }));
            apps.iter().for_each(|app| app.wait_for("v1"));
            ns.write("v2");
            ns.cli(&format!("holders secret/{} --wait --timeout 5m", ns.secret)).exits(0);
            for app in &apps {
                app.wait_for("v2");
                app.wait_for_event("RolloutFinished", 1);
                assert_eq!(app.rollouts(), 1, "{} under {adopt}", app.name);
                api::delete(&app.path);
            }
        });
    }
}

#[test]
fn a_service_of_three_answers_every_request_throughout() {
    let _cluster = shared_cluster();
    let ns = app::namespace("service", "none");
    // Like any real service, the pod keeps serving for a while after its deletion, until its clients have noticed.
    let pod = server("web", Route::Env)
        .with_container(json!({"lifecycle": {"preStop": {"sleep": {"seconds": 5}}}}))
        .with_spec(json!({"terminationGracePeriodSeconds": 6}));
    let web = App::start(&ns, "Deployment", &pod, 3);
    web.wait_for("v1");
    let mut answers = Vec::new();
    let request = || {
        let ready = web.ready();
        assert!(ready.len() >= 3, "only {} pods are ready", ready.len());
        answers.extend(ready.iter().map(ask));
        std::thread::sleep(std::time::Duration::from_millis(100));
    };
    meanwhile(request, || {
        write(&ns, "v2");
        ns.cli("holders secret/db --wait --timeout 3m").exits(0);
    });
    answers.sort();
    answers.dedup();
    assert_eq!(answers, ["v1", "v2"]);
    let stamp = api::text(&api::get(&web.path)["spec"]["template"]["metadata"]["annotations"][app::ROLLED_FOR]);
    let version = api::text(&api::get(&ns.path("v1", "secrets/db"))["metadata"]["resourceVersion"]);
    assert_eq!(stamp, format!("secret/db@{version}"));
    api::delete(&web.path);
}
