//! What the driver knows of containers after a restart, and what it says when it cannot see them.

use sanity_tests::driver::holders;
use sanity_tests::*;

fn verdicts(pod: &Pod) -> Vec<String> {
    let verdict = |volume: Value| [&volume["volume"], &volume["containers"][0]["snapshot"]].map(Value::to_string);
    driver::inspect(pod).into_iter().map(|volume| verdict(volume).join(" ").replace('"', "")).collect()
}

#[test]
fn a_restarted_driver_knows_again_what_each_container_holds() {
    let _alone = alone();
    let ns = Namespace::with_objects("query-restart", &["db", "fixed"]);
    let spec = PodSpec::new("web").volume("fixed", &[("secrets", "fixed")]).volume("both", &[("secrets", "db, fixed")]);
    let spec = spec.volume("never", &[("secrets", "db"), ("refresh", "never")]);
    let spec =
        spec.volume("live", &[("secrets", "db"), ("refresh", "live")]).sub_path("live", "secrets/db/key", "/key");
    let pod = ns.run(&spec);
    for value in ["v2", "v3"] {
        ns.put(SECRET, "db", &[("key", value)]);
        ["both", "live"].iter().for_each(|volume| pod.target(volume).wait_for("secrets/db/key", value));
    }
    api::patch(&ns.path("v1", "secrets/fixed"), &json!({"metadata": {"labels": {"changes": "no-byte"}}}));
    let assert_known = || {
        assert_eq!(holders(&pod, "db"), ["main both old", "main live old", "main never old"]);
        assert_eq!(holders(&pod, "fixed"), ["main both current", "main fixed current"]);
    };
    let behind = || driver::metrics().count("containers_on_old_snapshot", &[]);
    assert_known();
    eventually_eq("the metric counts the container once", 1, behind);

    driver::crash();
    // While kubelet is stopped, nothing republishes the volumes to the new driver.
    let kubelet = node::hold("kubelet");
    eventually("the driver knows the pod", || verdicts(&pod).contains(&"fixed current".to_owned()));
    assert_known();
    drop(kubelet);
    eventually_eq("inspect agrees", ["both old", "fixed current", "live old", "never old"], || {
        pod.republish();
        verdicts(&pod)
    });
    eventually_eq("the metric is back", 1, behind);

    ns.put(SECRET, "db", &[("key", "v4")]);
    ["both", "live"].iter().for_each(|volume| pod.target(volume).wait_for("secrets/db/key", "v4"));
    assert_known();
    pod.restart();
    assert_eq!(holders(&pod, "db"), ["main both current", "main live current", "main never old"]);
    eventually_eq("the metric leaves out a never volume", 0, behind);
}

#[test]
fn without_host_pid_no_container_is_current_and_inspect_is_unsure() {
    let _alone = alone();
    node::cluster(&["install", "--set", "hostPID=false"]);
    let _restore = node::Outage::until_dropped(|| drop(node::cluster(&["install"])));
    let ns = Namespace::with_objects("query-blind", &["db"]);
    let pod = ns.run(&PodSpec::new("web").volume("v", &[("secrets", "db")]));
    eventually_eq("inspect knows the container", ["v unsure"], || verdicts(&pod));
    ns.cli("holders secret/db").exits(1).says("unknown").says("hostPID");
    ns.put(SECRET, "db", &[("key", "v2")]);
    eventually_eq("the metric says so too", 1, || driver::metrics().count("containers_unsure", &[]));
}

#[test]
fn a_restarted_driver_knows_again_which_variables_each_container_has_needs_kubernetes_1_35() {
    let _alone = alone();
    let ns = Namespace::with_objects("query-variables", &["db", "fixed"]);
    let variables = [("DB", "${secret:db/key}"), ("FIXED", "${secret:fixed/key}")];
    // The container `main` has only the variables, and `files` only their file.
    let mut spec = PodSpec::new("web").variables("v", &variables, &[("refresh", "live")]).container("files");
    spec.0["spec"]["containers"][0]["volumeMounts"] = json!([]);
    let pod = ns.run(&spec.with_container(json!({"env": []})));
    pod.container("files");
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.container("files").dir("v-env").wait_for("env", "DB='v2'\nFIXED='v1'\n");

    driver::crash();
    eventually_eq("the driver knows the pod", ["files v delivered", "main v old"], || holders(&pod, "db"));
    assert_eq!(holders(&pod, "fixed"), ["files v current", "main v current"]);
}
