//! Opting a workload, a Secret or a ConfigMap out of rollouts. No opt-out may restart a pod.

use sanity_tests::*;

use super::app::{App, ON_CHANGE, condition, current, let_the_controller_catch_up};

const IGNORE: &str = "downward.csi/ignore";
const RELOADER_AUTO: &str = "reloader.stakater.com/auto";
const RELOADER_IGNORE: &str = "reloader.stakater.com/ignore";

/// Sets or removes one of an object's own `labels` or `annotations`.
fn set(path: &str, map: &str, key: &str, value: Option<&str>) {
    api::patch(path, &json!({"metadata": {map: {key: value}}}));
}

/// A worker that also has the ConfigMap `flags` in its variables.
fn worker_with_flags(tenant: &Tenant, name: &str) -> PodSpec {
    let flags = json!({"envFrom": [{"prefix": "flag_", "configMapRef": {"name": "flags"}}]});
    tenant.worker(name, Failure::Crash).with_container(flags)
}

/// Checks that no pod of these workloads has been replaced or restarted, after the controller has had time to do so.
#[track_caller]
fn assert_left_alone(tenant: &Tenant, history: &PodHistory, apps: &[App]) {
    let_the_controller_catch_up(tenant);
    let survivors = history.survivors();
    for app in apps {
        assert_eq!((app.rollouts(), app.events("RolloutStarted")), (0, vec![]), "{}", app.name);
        assert_eq!(app.values(), ["v1"], "{}", app.name);
        assert!(survivors.iter().any(|pod| pod["metadata"]["labels"]["app"] == app.name), "{} lost its pod", app.name);
    }
}

#[test]
fn a_database_opts_out_on_its_own_metadata_with_no_restart() {
    let _cluster = shared_cluster();
    let tenant = Tenant::new("own-opt-out");
    let start = |kind, pod: PodSpec| App::start(&tenant, kind, &pod, 1);
    let worker = |name| tenant.worker(name, Failure::Crash);
    let mut asks_to_roll = worker("report");
    asks_to_roll.0["metadata"]["labels"][ON_CHANGE] = "roll".into();
    let apps = [
        start("StatefulSet", worker("none")),
        start("StatefulSet", asks_to_roll),
        start("Deployment", worker("auto")),
        start("Deployment", worker("auto-in-template").annotation(RELOADER_AUTO, "false")),
    ];
    apps.iter().for_each(|app| app.wait_for("v1"));
    let history = PodHistory::start(&tenant);

    set(&apps[0].path, "labels", ON_CHANGE, Some("none"));
    set(&apps[1].path, "labels", ON_CHANGE, Some("report"));
    set(&apps[2].path, "annotations", RELOADER_AUTO, Some("false"));
    tenant.write("v2");
    eventually_eq("the pod is reported", "False Old", || current(&apps[1].pods()[0]));
    assert_left_alone(&tenant, &history, &apps);

    set(&apps[0].path, "labels", ON_CHANGE, None);
    apps[0].wait_for("v2");
}

#[test]
fn a_secret_that_is_opted_out_rolls_nothing_and_still_has_holders() {
    let _cluster = shared_cluster();
    in_parallel([("labels", ON_CHANGE, "none"), ("annotations", RELOADER_IGNORE, "true")], |(map, key, value)| {
        let tenant = Tenant::new("secret-opt-out");
        let apps = [App::start(&tenant, "Deployment", &tenant.worker("web", Failure::Crash), 1)];
        apps[0].wait_for("v1");
        let history = PodHistory::start(&tenant);

        // One write both opts the Secret out and changes it.
        api::patch(&tenant.secret_path(), &json!({"metadata": {map: {key: value}}, "stringData": {"key": "v2"}}));
        assert_left_alone(&tenant, &history, &apps);
        assert_eq!(current(&apps[0].pods()[0]), "");
        let holders = tenant.cli(&format!("holders secret/{} -o json", tenant.secret)).exits(1);
        assert_eq!(holders.columns(&["state"]), ["old"]);

        set(&tenant.secret_path(), map, key, None);
        apps[0].wait_for("v2");
    });
}

#[test]
fn the_label_on_an_object_acts_on_pods_that_are_behind_and_outlasts_a_deletion() {
    let _cluster = shared_cluster();
    let tenant = Tenant::new("late-opt-out");
    super::app::label(&tenant, Some("report"));
    tenant.put(CONFIG_MAP, "flags", &[("key", "1")]);
    let flags_path = tenant.path("v1", "configmaps/flags");
    let pod = tenant.run(&worker_with_flags(&tenant, "web"));
    let wait_for = |expected: &str| {
        eventually_eq("the condition names the objects", expected, || {
            let message = condition(&pod.object(), "downward.csi/Current")["message"].take();
            let items = message.as_str().unwrap_or_default().split(", ");
            Vec::from_iter(items.filter_map(|item| item.split('/').next())).join(" ")
        });
    };

    tenant.write("v2");
    tenant.put(CONFIG_MAP, "flags", &[("key", "2")]);
    wait_for("secret configmap");
    set(&flags_path, "labels", ON_CHANGE, Some("none"));
    wait_for("secret");
    set(&tenant.secret_path(), "labels", ON_CHANGE, Some("none"));
    eventually_eq("the condition has gone", "", || current(&pod.object()));

    // The driver has seen the deletion once the pod's condition says that a new pod would not start.
    api::delete(&flags_path);
    set(&tenant.secret_path(), "labels", ON_CHANGE, None);
    eventually_eq("the pod is blocked", "False Blocked", || current(&pod.object()));
    wait_for("secret");
    tenant.put(CONFIG_MAP, "flags", &[("key", "3")]);
    wait_for("secret configmap");
}

#[test]
fn a_workload_that_ignores_every_config_map_is_rolled_only_for_a_secret() {
    let _cluster = shared_cluster();
    let tenant = Tenant::new("ignore-kind");
    tenant.put(CONFIG_MAP, "flags", &[("key", "1")]);
    let pods =
        [worker_with_flags(&tenant, "own"), worker_with_flags(&tenant, "template").annotation(IGNORE, "configmap/*")];
    let apps = pods.map(|pod| App::start(&tenant, "Deployment", &pod, 1));
    apps.iter().for_each(|app| app.wait_for("v1"));
    let history = PodHistory::start(&tenant);

    set(&apps[0].path, "annotations", IGNORE, Some("configmap/*"));
    tenant.put(CONFIG_MAP, "flags", &[("key", "2")]);
    assert_left_alone(&tenant, &history, &apps);
    assert_eq!(current(&apps[1].pods()[0]), "");

    tenant.write("v2");
    apps.iter().for_each(|app| app.wait_for("v2"));
}
