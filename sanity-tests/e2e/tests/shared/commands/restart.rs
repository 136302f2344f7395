//! Which workloads `restart` rolls and which it leaves alone, on a cluster without `nodeIdentity`.

use super::*;

/// Creates the workload, and returns its pods once they run.
fn run(ns: &Namespace, spec: &PodSpec, kind: &str, replicas: usize, more: Value) -> Vec<Pod> {
    let mut workload = spec.workload(kind);
    if kind != "DaemonSet" {
        workload["spec"]["replicas"] = replicas.into();
    }
    merge(&mut workload["spec"], more);
    ns.create(&workload);
    let selector = format!("app={}", api::text(&spec.0["metadata"]["name"]));
    let pods = eventually("every pod exists", || Some(ns.pods(&selector)).filter(|pods| pods.len() == replicas));
    pods.iter().for_each(wait_until_a_write_is_later);
    pods
}

/// Whether nothing has changed the workload's spec since it was created.
fn is_untouched(ns: &Namespace, path: &str) -> bool {
    api::get(&ns.path("apps/v1", path))["metadata"]["generation"] == 1
}

/// The value in every container of the namespace that runs, those of terminating pods included.
fn values(ns: &Namespace) -> Vec<String> {
    let pods = api::list(&ns.path("v1", "pods")).iter().map(Pod::from_object).collect::<Vec<_>>();
    let running = pods.iter().filter(|pod| pod.running("main").is_some());
    running.map(|pod| pod.exec("echo ${KEY:-$(cat /v/secrets/db/key)}").unwrap().trim().to_owned()).collect()
}

#[test]
fn it_ends_only_when_no_container_has_the_old_value() {
    let ns = Namespace::with_objects("retire", &["db"]);
    // This pod's container keeps running after its replacement has started, which is when Kubernetes calls a rollout
    // complete.
    let slow_to_stop =
        with_env(PodSpec::new("billing")).script("trap '' TERM").with_spec(json!({"terminationGracePeriodSeconds": 8}));
    let workloads = [
        (with_volume(PodSpec::new("api"), "onRestart"), "Deployment"),
        (slow_to_stop, "Deployment"),
        (with_volume(PodSpec::new("queue"), "never"), "StatefulSet"),
        (with_volume(PodSpec::new("agent"), "onRestart"), "DaemonSet"),
    ];
    let earlier = in_parallel(&workloads, |(spec, kind)| run(&ns, spec, kind, 1, json!({}))[0].main());
    assert_eq!(values(&ns), ["v1"; 4]);

    node::run(&["kubectl", "-n", &ns.name, "patch", "secret", "db", "-p", r#"{"stringData":{"key":"v2"}}"#]);
    let ran = ns.cli("restart secret/db --trial 2s --parallel 4").exits(3).says("untracked (replaced)");
    assert!(earlier.iter().all(|container| !node::is_running(container.pid)), "{ran:?}");
    for workload in ["deployment/api", "deployment/billing", "statefulset/queue", "daemonset/agent"] {
        assert_eq!(ran.out.matches(&format!("{workload} restarted\n")).count(), 1, "{ran:?}");
    }
    eventually("every workload has a container again", || values(&ns).len() == 4);
    assert_eq!(values(&ns), ["v2"; 4]);
}

#[test]
fn three_replicas_stay_available_and_a_current_workload_is_left_alone() {
    let ns = Namespace::with_objects("available", &["db"]);
    run(&ns, &with_volume(PodSpec::new("api"), "onRestart"), "Deployment", 3, json!({}));
    let reloads = with_volume(PodSpec::new("live"), "live").annotation("downward.csi/reloads", "main");
    let live = run(&ns, &reloads, "Deployment", 1, json!({}))[0].main();
    let deployments = ns.path("apps/v1", "deployments");
    let available = |deployment: &Value| deployment["status"]["availableReplicas"].as_u64().unwrap_or_default();
    eventually_eq("all are available", 3, || available(&api::get(&format!("{deployments}/api"))));

    let changes = api::watch(&deployments, "api");
    ns.put(SECRET, "db", &[("key", "v2")]);
    ns.cli("restart secret/db --trial 2s").exits(0).says("deployment/api restarted");
    // The annotation marks the end of the changes to look at.
    api::patch(&format!("{deployments}/api"), &json!({"metadata": {"annotations": {"end": "here"}}}));
    let during = changes.take_while(|change| change["object"]["metadata"]["annotations"]["end"].is_null());
    assert_eq!(during.map(|change| available(&change["object"])).min(), Some(3));
    assert_eq!(values(&ns), ["v2"; 4]);
    assert!(is_untouched(&ns, "deployments/live") && node::is_running(live.pid));

    let again = ns.cli("restart secret/db --trial 2s").exits(0);
    assert!(!again.out.contains("restarted"), "{again:?}");
}

#[test]
fn a_blocked_workload_is_left_alone_until_its_volume_recovers() {
    let ns = Namespace::with_objects("blocked", &["db", "other"]);
    let spec = PodSpec::new("api").volume("v", &[("secrets", "db, other")]);
    let pod = run(&ns, &spec, "Deployment", 1, json!({})).remove(0);
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.target("v").wait_for("secrets/db/key", "v2");
    ns.delete(SECRET, "other");
    pod.wait_until_blocked(1, "missing");

    answered(|| ns.cli("restart secret/db --timeout 2s"))
        .exits(1)
        .says("deployment/api left alone: a volume is blocked (missing)");
    assert!(is_untouched(&ns, "deployments/api"));

    ns.put(SECRET, "other", &[("key", "v1")]);
    ns.cli("restart secret/db --trial 2s").exits(0).says("deployment/api restarted");
    assert_eq!(values(&ns), ["v2"]);
}

#[test]
fn with_no_node_identity_the_command_itself_finds_a_key_that_new_pods_would_lack() {
    let ns = Namespace::with_objects("lacking", &["db"]);
    run(&ns, &with_env(PodSpec::new("queue")), "StatefulSet", 1, json!({}));
    ns.put(SECRET, "db", &[("renamed", "v2")]);
    answered(|| ns.cli("restart secret/db --timeout 1s"))
        .exits(1)
        .says("would not start: the key \"key\" of Secret \"db\"");
    assert!(is_untouched(&ns, "statefulsets/queue"));
}

#[test]
fn a_dry_run_changes_nothing_and_what_cannot_be_rolled_is_listed() {
    let ns = Namespace::with_objects("dry", &["db"]);
    let spec = |name| with_env(PodSpec::new(name));
    let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}});
    let workloads = [
        ("api", "Deployment", json!({})),
        ("paused", "Deployment", json!({})),
        ("manual", "DaemonSet", json!({"updateStrategy": {"type": "OnDelete"}})),
        ("canary", "StatefulSet", partition),
        ("set", "ReplicaSet", json!({})),
    ];
    ns.start(&spec("bare"));
    in_parallel(workloads, |(name, kind, more)| run(&ns, &spec(name), kind, 1, more));
    api::patch(&ns.path("apps/v1", "deployments/paused"), &json!({"spec": {"paused": true}}));
    ns.put(SECRET, "db", &[("key", "v2")]);

    for flag in ["--dry-run", "--dry-run=client", "--dry-run=server"] {
        ns.cli(&format!("restart secret/db {flag}"))
            .exits(1)
            .says("deployment/api restarted (dry run)")
            .says("deployment/paused left alone: it is paused")
            .says("daemonset/manual left alone: its update strategy is OnDelete")
            .says("statefulset/canary left alone: its partition")
            .says("replicaset/set left alone: only a Deployment")
            .says("pod/bare left alone: only a Deployment");
        assert!(is_untouched(&ns, "deployments/api"), "{flag}");
    }

    let document: Value = serde_json::from_str(&ns.cli("restart secret/db --timeout 0 -o json").exits(1).out).unwrap();
    let workloads = document["workloads"].as_array().unwrap();
    assert_eq!(workloads.iter().filter(|workload| workload["action"] == "leftAlone").count(), 5);
    let api = workloads.iter().find(|workload| workload["workload"] == "deployment/api").unwrap();
    assert!(api["action"] == "failed" && api::text(&api["reason"]).contains("--timeout"), "{api}");
    assert!(!is_untouched(&ns, "deployments/api"));
    assert!(is_untouched(&ns, "daemonsets/manual") && is_untouched(&ns, "statefulsets/canary"));
}
