//! Trouble in some namespaces does not hold up a rollout in another.

use std::net::TcpListener;
use std::time::Duration;

use sanity_tests::node::Outage;
use sanity_tests::*;

use super::app::{self, App, current};
use super::sickness::{Sickness, sick_deployment};

#[test]
fn five_stuck_namespaces_give_up_their_turn_after_a_minute() {
    let _cluster = whole_cluster();
    // Five is the number of namespaces that `rollouts.parallel` allows at a time.
    let stuck = [(); 5].map(|()| Tenant::new("stuck"));
    let sick = in_parallel(&stuck, |ns| sick_deployment(ns, Sickness::Unschedulable));
    let sixth = Tenant::new("sixth");
    let [db] = app::databases(&sixth, ["db"]);
    stuck.iter().for_each(|ns| drop(ns.write("v2")));
    sick.iter().for_each(|app| drop(app.wait_for_event("RolloutStarted", 1)));

    sixth.write("v2");
    within(Duration::from_secs(100), "the sixth namespace is rolled", || db.serves("v2"));
    sick.iter().for_each(|app| drop(app.wait_for_event("RolloutStuck", 1)));
}

/// Sends each update of a Deployment in the namespace to a webhook at `listener`, until the result is dropped.
fn register_webhook(ns: &Namespace, listener: &TcpListener) -> Outage {
    let collection = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let webhook = json!({
        "name": "hangs.example.com",
        "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    api::create(collection, &json!({"metadata": {"name": ns.name}, "webhooks": [webhook]}));
    let path = format!("{collection}/{}", ns.name);
    Outage::until_dropped(move || api::delete(&path))
}

#[test]
fn a_webhook_that_hangs_in_one_namespace_delays_no_other() {
    let _cluster = whole_cluster();
    let (hung, other) = (Tenant::new("hung"), Tenant::new("beside-hung"));
    let start = |name| App::start(&hung, "Deployment", &hung.worker(name, Failure::Crash), 1);
    let apps = ["a", "b", "c", "d", "e", "f"].map(start);
    apps.iter().for_each(|app| app.wait_for("v1"));
    let [db] = app::databases(&other, ["db"]);
    // The listener takes connections, and never answers.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let webhook = register_webhook(&hung, &listener);

    hung.write("v2");
    let _connection = eventually("a request of the controller hangs", || listener.accept());
    other.write("v2");
    within(Duration::from_secs(30), "the other namespace is rolled", || db.serves("v2"));
    hung.without_a_halt("the first Deployment is stuck", || apps[0].events("RolloutStuck").pop());

    drop(webhook);
    hung.without_a_halt("the rollout goes on", || apps.iter().any(|app| app.serves("v2").is_ok()));
}

#[test]
fn a_deployment_that_names_340_config_maps_is_rolled_and_stops_no_other_rollout() {
    let _cluster = whole_cluster();
    let (large, other) = (Tenant::new("large"), Tenant::new("beside-large"));
    let names = Vec::from_iter((0..340).map(|number| format!("{number:x<253}")));
    let write_all = |value| names.iter().for_each(|name| drop(large.put(CONFIG_MAP, name, &[(&name[..3], value)])));
    write_all("v1");
    let sources = Vec::from_iter(names.iter().map(|name| json!({"configMapRef": {"name": name}, "prefix": "K"})));
    let web = App::start(&large, "Deployment", &PodSpec::new("web").with_container(json!({"envFrom": sources})), 1);
    eventually("the large Deployment is ready", || web.ready().len() == 1);
    let [db] = app::databases(&other, ["db"]);

    write_all("v2");
    eventually("its pod is behind", || web.pods().iter().any(|pod| current(pod) == "False Old"));
    for value in ["v2", "v3"] {
        other.write(value);
        db.wait_for(value);
    }
    web.wait_for_event("RolloutFinished", 1);
    eventually("the large Deployment has every new value", || {
        let [pod] = &web.pods()[..] else { return false };
        Pod::from_object(pod).main().variables().values().filter(|value| *value == "v2").count() == names.len()
    });
}
