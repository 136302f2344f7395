//! `restart` is safe to run unattended: it stops at a bad value, and reports what it cannot do.

use super::*;

#[test]
fn a_value_that_crashes_the_program_takes_down_only_the_first_workload() {
    let _shared = shared_cluster();
    let ns = namespace("crash");
    // The pod counts as ready for a moment before it exits, because it has no readiness probe.
    let spec = |name| with_env(name).script("test $KEY = v1 || { sleep 1; exit 7; }");
    let pods = in_parallel(["a", "b", "c"], |name| run_as("StatefulSet", &ns, &spec(name)));
    let containers = Vec::from_iter(pods.iter().map(Pod::main));
    write(&ns, "bad", "o1");
    holders(&ns, "secret/db").exits(1);
    let ran = ns.cli("restart secret/db").exits(1);
    // On a busy machine a pod can be `unknown` at the first check, and another workload then goes first.
    let rolled = |name: &&str| rollouts(&ns, &format!("statefulsets/{name}")) > 0;
    let [first] = Vec::from_iter(["a", "b", "c"].into_iter().filter(rolled))[..] else { panic!("{ran:?}") };
    ran.says(&format!("statefulset/{first} failed: pod {first}-0 is in a crash loop"))
        .says("status 7")
        .says("left alone: another rollout has failed");
    assert_eq!(rollouts(&ns, &format!("statefulsets/{first}")), 1);
    assert_eq!(containers.iter().filter(|container| node::is_running(container.pid)).count(), 2);
}

#[test]
fn nothing_is_rolled_whose_new_pod_could_not_start() {
    let _shared = shared_cluster();
    let items = json!({"secret": {"secretName": "db", "items": [{"key": "other", "path": "other"}]}});
    let needs_other = with_env("web").any_volume("db", items);
    let rename_key = |ns: &Namespace| drop(ns.put(SECRET, "db", &[("key", "v2"), ("renamed", "o1")]));
    let withdraw_role = |ns: &Namespace| ns.revoke(ACCOUNT, SECRET, "db");
    let delete_account = |ns: &Namespace| api::delete(&ns.path("v1", "serviceaccounts/app"));
    let delete_other = |ns: &Namespace| ns.delete(CONFIG_MAP, "settings");
    let direct = with_env("web").volume("v", &[("secrets", "db"), ("refresh", "never")]);
    let two_objects = with_env("web").with_container(json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}));
    type Spoil = fn(&Namespace);
    let cases: [(PodSpec, Spoil, &str); 5] = [
        (needs_other.clone().behind_from("db", &[("refresh", "never")]), rename_key, "\"other\""),
        (needs_other, rename_key, "the key \"other\" of Secret \"db\" does not exist"),
        (direct, withdraw_role, "is forbidden to get Secret \"db\""),
        (with_env("web"), delete_account, "the service account \"app\" does not exist"),
        (two_objects, delete_other, "ConfigMap \"settings\" does not exist"),
    ];
    in_parallel(cases, |(spec, spoil, cause)| {
        let ns = namespace("preflight");
        ns.allow(ACCOUNT, SECRET, &["db"]);
        ns.put(CONFIG_MAP, "settings", &[("level", "info")]);
        let container = run_as("StatefulSet", &ns, &spec).main();
        write(&ns, "v2", "o1");
        spoil(&ns);
        eventually("the cause is named", || match ns.cli("restart secret/db --timeout 1s").exits(1) {
            ran if ran.out.contains("left alone: new pods would not start") => Ok(ran.says(cause)),
            ran => Err(format!("{ran:?}")),
        });
        assert!(rollouts(&ns, "statefulsets/web") == 0 && node::is_running(container.pid), "{cause}");
    });
}

#[test]
fn a_new_pod_that_has_the_old_value_from_kubelets_cache_is_no_all_clear() {
    let _shared = shared_cluster();
    let ns = Namespace::new("immutable");
    let create = |value| {
        let mut object = SECRET.object("db", &[("key", value)]);
        object["immutable"] = true.into();
        ns.create(&object);
    };
    create("v1");
    run_as("Deployment", &ns, &with_env("web"));
    ns.delete(SECRET, "db");
    create("v2");
    ns.cli("restart secret/db --trial 2s").exits(1).says("from kubelet's cache").says("Give the object a new name");
    assert_eq!(pod_of(&ns, "web").main().variables()["KEY"], "v1");
    assert_eq!(rollouts(&ns, "deployments/web"), 1);
}

#[test]
fn a_change_that_something_undoes_is_reported() {
    let _shared = shared_cluster();
    let ns = namespace("undone");
    run_as("Deployment", &ns, &with_env("web"));
    write(&ns, "v2", "o1");
    let mut changes = api::watch(&ns.path("apps/v1", "deployments"), "web");
    let path = ns.path("apps/v1", "deployments/web");
    std::thread::spawn(move || {
        changes.find(|change| change["object"]["metadata"]["generation"] == 2);
        api::patch(&path, &json!({"spec": {"template": {"metadata": {"annotations": null}}}}));
    });
    ns.cli("restart secret/db --trial 2s").exits(1).says("deployment/web failed: the change was undone");
}

#[test]
fn workloads_are_rolled_one_at_a_time_unless_more_are_asked_for() {
    let _shared = shared_cluster();
    let ns = namespace("pace");
    in_parallel(["a", "b"], |name| run_as("Deployment", &ns, &with_env(name)));
    let gap_with = |value, flags| {
        write(&ns, value, "o1");
        holders(&ns, "secret/db").exits(1);
        let ran = ns.cli(&format!("restart secret/db --trial 5s{flags}")).exits(0);
        let template = |name| api::get(&ns.path("apps/v1", &format!("deployments/{name}")))["spec"]["template"].take();
        let stamp = api::text(&template("b")["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]);
        let started =
            api::text(&pod_of(&ns, "a").object()["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]);
        let [stamp, started] = [stamp, started].map(|time| time.parse::<jiff::Timestamp>().unwrap());
        (stamp.duration_since(started).as_secs() >= 5, ran)
    };
    let (has_waited, ran) = gap_with("v2", "");
    assert!(has_waited, "the second began before the first had been ready for 5 s: {ran:?}");
    let (has_waited, ran) = gap_with("v3", " --parallel 2");
    assert!(!has_waited, "{ran:?}");
}

/// Creates a Deployment with this strategy whose program exits four seconds after its start on a bad value.
fn late_crasher(ns: &Namespace, replicas: usize, strategy: Value) -> PodHistory {
    let mut deployment =
        with_env("web").script("[ $KEY != bad ] || { sleep 4 & wait; exit 7; }").workload("Deployment");
    merge(&mut deployment["spec"], json!({"replicas": replicas, "strategy": strategy}));
    ns.create(&deployment);
    eventually("the pods are ready", || {
        api::get(&ns.path("apps/v1", "deployments/web"))["status"]["readyReplicas"] == replicas
    });
    PodHistory::start(ns)
}

#[test]
fn a_late_crash_costs_one_pod_or_none_and_the_next_run_finishes() {
    let _shared = shared_cluster();
    in_parallel([(json!({}), 0), (json!({"type": "Recreate"}), 1)], |(strategy, may_lose)| {
        let ns = namespace("late");
        let history = late_crasher(&ns, 2, strategy);
        write(&ns, "bad", "o1");
        ns.cli("restart secret/db").exits(1).says("deployment/web failed").says("crash loop");
        history.assert_lost_at_most(may_lose);

        write(&ns, "v2", "o1");
        ns.cli("restart secret/db --trial 2s").exits(0);
        let deployment = api::get(&ns.path("apps/v1", "deployments/web"));
        assert_eq!(deployment["spec"].get("minReadySeconds"), None);
        // Flux removes the fields of every manager whose name starts with kubectl.
        let managers = deployment["metadata"]["managedFields"].to_string();
        assert!(!managers.contains("kubectl-"), "{managers}");
        // The Recreate Deployment may need no patch: its failed pod can recover by itself, and the trial evicts the
        // last old pod.
        assert!(may_lose > 0 || managers.contains("downward-csi-restart"), "{managers}");
    });
}

#[test]
fn a_missing_right_to_evict_is_named_before_any_workload_is_changed() {
    let _shared = shared_cluster();
    let ns = namespace("rights");
    run_as("Deployment", &ns, &with_env("first"));
    let history = late_crasher(&ns, 2, json!({"type": "Recreate"}));
    write(&ns, "v2", "o1");
    holders(&ns, "secret/db").exits(1);
    let (user, line) = (User::new(&ns), "restart secret/db --trial 2s");
    for words in
        ["list pods", "list replicasets.apps", "The Role downward-csi-viewer", "patch deployments.apps", "patch pods"]
    {
        user.follow_advice(line, words);
    }
    eventually("the right is named", || user.run(line).exits(2).err.contains("create pods/eviction"));
    assert!(history.created().is_empty() && rollouts(&ns, "deployments/first") == 0);
    user.follow_advice(line, "create pods/eviction");
    eventually_eq("the last Role applies", 0, || user.run(line).code);
}
