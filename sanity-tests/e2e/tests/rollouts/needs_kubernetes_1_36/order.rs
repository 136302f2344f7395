//! The order in which the workloads of a namespace get a change: the safest first, unless `downward.csi/after` sets
//! another order.

use sanity_tests::*;

use super::app::{self, App, BAD};

const AFTER: &str = "downward.csi/after";

#[test]
fn a_surging_deployment_goes_first_and_a_database_with_one_replica_last() {
    let _cluster = shared_cluster();
    // An order that depended on a race could be right by chance in one namespace.
    in_parallel(0..2, |_| {
        let ns = Tenant::new("order");
        // The alphabetical order of the names is the reverse of the expected order.
        let pod = |name| ns.worker(name, Failure::Crash);
        let apps = [
            App::start(&ns, "StatefulSet", &pod("database"), 1),
            App::start_with(&ns, "Deployment", &pod("recreated"), 2, app::recreate()),
            App::start(&ns, "Deployment", &pod("surging"), 1),
        ];
        apps.iter().for_each(|app| app.wait_for("v1"));
        let history = PodHistory::start(&ns);
        ns.write(BAD);
        history.losing_at_most(0, "the rollout is halted", || ns.halt());

        ns.write("v2");
        apps.iter().rev().for_each(|app| app.wait_for("v2"));
        let mut order = history.created();
        order.dedup();
        assert_eq!(order, ["surging", "recreated", "database"]);
    });
}

/// Starts the StatefulSet `server`, and the Deployment `client`, whose program exits unless the server has its password.
/// A file in `directory` stands for the login. `adjust` changes the client's manifest.
fn server_and_client<'a>(ns: &'a Tenant, directory: &tempfile::TempDir, adjust: impl Fn(&mut Value)) -> [App<'a>; 2] {
    let volume = json!({"hostPath": {"path": directory.path()}});
    let pod = |name| ns.worker(name, Failure::Crash).on(NODE_1).any_volume("login", volume.clone());
    let server = App::start(ns, "StatefulSet", &pod("server").script("echo $key >/login/password"), 1);
    server.wait_for("v1");
    let login = "grep -qx $key /login/password";
    let probe = json!({"readinessProbe": {"exec": {"command": ["sh", "-c", login]}}});
    let mut client = App::manifest("Deployment", &pod("client").script(login).with_container(probe), 1);
    adjust(&mut client);
    let client = App::of(ns, &ns.create(&client));
    client.wait_for("v1");
    [server, client]
}

#[test]
fn a_client_that_names_its_server_gets_the_password_after_the_server() {
    let _cluster = shared_cluster();
    in_parallel(["/metadata", "/spec/template/metadata"], |metadata| {
        let (ns, directory) = (Tenant::new("after"), tempfile::tempdir().unwrap());
        let apps = server_and_client(&ns, &directory, |client| {
            client.pointer_mut(metadata).unwrap()["annotations"] = json!({AFTER: "statefulset/server"});
        });
        let history = PodHistory::start(&ns);
        ns.write("v2");
        apps.iter().for_each(|app| ns.without_a_halt("the workload is rolled", || app.serves("v2")));
        assert_eq!(history.created(), ["server", "client"]);
    });
}

#[test]
fn a_client_that_fails_before_its_server_has_the_password_is_told_of_the_annotation() {
    let _cluster = shared_cluster();
    let (ns, directory) = (Tenant::new("client-first"), tempfile::tempdir().unwrap());
    let [_, client] = server_and_client(&ns, &directory, |_| {});
    let history = PodHistory::start(&ns);
    ns.write("v2");
    let halt = history.losing_at_most(0, "the client fails", || client.events("RolloutHalted").pop());
    assert!(halt.contains(AFTER), "the halt does not suggest {AFTER}: {halt}");
}

#[test]
fn a_cycle_is_refused_with_the_names_of_its_members() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("cycle");
    let members = [("hen", "deployment/egg"), ("egg", "deployment/hen")].map(|(name, after)| {
        let mut manifest = App::manifest("Deployment", &ns.worker(name, Failure::Crash), 1);
        manifest["metadata"]["annotations"] = json!({AFTER: after});
        App::of(&ns, &ns.create(&manifest))
    });
    members.iter().for_each(|app| app.wait_for("v1"));
    let history = PodHistory::start(&ns);
    // This workload is outside the cycle, and the history does not count its pod as lost.
    let [outsider] = app::databases(&ns, ["outsider"]);
    ns.write("v2");

    for app in &members {
        let refusal = history.losing_at_most(0, "the cycle is refused", || {
            app.events("NotRolled").into_iter().find(|message| message.contains("cycle"))
        });
        assert!(refusal.contains("deployment/hen") && refusal.contains("deployment/egg"), "{refusal}");
    }
    history.losing_at_most(0, "the other workload is rolled", || outsider.serves("v2"));

    api::patch(&members[0].path, &json!({"metadata": {"annotations": {AFTER: null}}}));
    members.iter().for_each(|app| app.wait_for("v2"));
}
