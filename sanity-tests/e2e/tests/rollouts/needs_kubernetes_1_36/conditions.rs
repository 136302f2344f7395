//! The conditions that a driver sets on pods. The namespaces have the label `report`, so nothing is rolled.

use sanity_tests::audit::Mark;
use sanity_tests::*;

const CURRENT: &str = "downward.csi/Current";
const REPLACEABLE: &str = "downward.csi/Replaceable";
const IMAGE: &str = "localhost/busybox:1";
/// An image that does not exist. A container that is given this image cannot restart, which imitates a long back-off.
const ABSENT_IMAGE: &str = "localhost/absent:1";

fn namespace(prefix: &str) -> Namespace {
    let ns = Namespace::with_objects(prefix, &["db"]);
    let labels = json!({"metadata": {"labels": {"downward.csi/on-change": "report"}}});
    api::patch(&format!("/api/v1/namespaces/{}", ns.name), &labels);
    ns
}

/// Replaces the data of the Secret `db`, and returns its new version as a condition names it.
fn write(ns: &Namespace, data: &[(&str, &str)]) -> String {
    format!("secret/db@{}", api::text(&ns.put(SECRET, "db", data)["metadata"]["resourceVersion"]))
}

/// A pod for each route that gives a container only the key `key` of the Secret.
fn users_of_one_key() -> Vec<PodSpec> {
    let variable = json!({"name": "key", "valueFrom": {"secretKeyRef": {"name": "db", "key": "key"}}});
    let items = json!({"secret": {"secretName": "db", "items": [{"key": "key", "path": "key"}]}});
    let only = |pod: PodSpec, path: &str| {
        pod.with_container(json!({"volumeMounts": [{"name": "db", "subPath": path, "mountPath": "/key"}]}))
    };
    let mut pods = vec![
        PodSpec::new("env").with_container(json!({"env": [variable]})),
        PodSpec::new("items").any_volume("db", items),
        only(PodSpec::new("sub-path").any_volume("db", adoption::secret("db")), "key"),
        PodSpec::new("variables").variables("db", &[("KEY", "${secret:db/key}")], &[]),
    ];
    for mode in ["live", "onRestart"] {
        let pod = PodSpec::new(&format!("sub-path-{mode}").to_lowercase());
        pods.push(only(pod.volume("db", &[("secrets", "db"), ("refresh", mode)]), "secrets/db/key"));
    }
    let files = "- path: key\n  content: ${secret:db/key}";
    pods.push(PodSpec::new("never").volume("db", &[("files", files), ("refresh", "never")]));
    pods
}

/// A pod for each route that gives a container the whole Secret.
fn users_of_every_key() -> Vec<PodSpec> {
    vec![
        PodSpec::new("env-from").with_container(json!({"envFrom": [{"secretRef": {"name": "db"}}]})),
        PodSpec::new("volume").any_volume("db", adoption::secret("db")),
        PodSpec::new("live").volume("db", &[("secrets", "db"), ("refresh", "live")]),
        PodSpec::new("on-restart").volume("db", &[("secrets", "db"), ("refresh", "onRestart")]),
    ]
}

fn crashing(pod: PodSpec) -> PodSpec {
    pod.with_container(json!({"command": ["false"]}))
}

/// Adds an init container that has the same variables and mounts as the main container, and that always fails.
fn with_failing_init_container(pod: PodSpec) -> PodSpec {
    let mut init = pod.0["spec"]["containers"][0].clone();
    merge(&mut init, json!({"name": "init", "command": ["false"]}));
    let name = format!("init-{}", api::text(&pod.0["metadata"]["name"]));
    pod.with_spec(json!({"initContainers": [init]})).named(&name)
}

fn condition(pod: &Value, kind: &str) -> Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

/// The status, the reason and the message of `downward.csi/Current`. Empty if the pod has no such condition.
fn report(pod: &Value) -> String {
    let condition = condition(pod, CURRENT);
    Vec::from_iter(["status", "reason", "message"].iter().filter_map(|field| condition[field].as_str())).join(" ")
}

#[track_caller]
fn wait_for_report(pod: &Pod, expected: &str) {
    eventually_eq(&format!("{} has its condition", pod.name), expected, || report(&pod.object()));
}

/// The status of the init container if the pod has one, and otherwise of the main container.
fn first_status(pod: &Value) -> &Value {
    let status = &pod["status"];
    &status.get("initContainerStatuses").unwrap_or(&status["containerStatuses"])[0]
}

/// Changes the image of the init container if the pod has one, and otherwise of the main container.
fn set_image(pod: &Pod, image: &str) {
    let name = api::text(&first_status(&pod.object())["name"]);
    node::run(&[
        "kubectl",
        "-n",
        &pod.namespace,
        "set",
        "image",
        &format!("pod/{}", pod.name),
        &format!("{name}={image}"),
    ]);
}

/// Waits until the pod has crashed, and keeps kubelet from restarting its container.
fn hold_between_runs(pod: &Pod) {
    eventually(&format!("{} has crashed", pod.name), || first_status(&pod.object())["restartCount"].as_u64() > Some(0));
    set_image(pod, ABSENT_IMAGE);
    eventually(&format!("{} cannot restart", pod.name), || {
        first_status(&pod.object())["state"]["waiting"]["reason"] == "ErrImageNeverPull"
    });
}

/// How often the driver has patched the status of a pod of the namespace, apart from the pods that
/// [`let_the_driver_catch_up`] starts.
fn patches(ns: &Namespace, since: Mark) -> usize {
    let requests = since.since(&format!("/namespaces/{}/pods/", ns.name));
    let by_driver = requests.iter().filter(|it| it.resource == "pods/status" && it.user.ends_with(":downward-csi"));
    by_driver.filter(|it| !it.name.starts_with("fence-")).count()
}

/// Waits until the driver has evaluated the namespace again. It starts a new pod, the *fence*, changes that pod's
/// ConfigMap, and waits for the pod's condition.
fn let_the_driver_catch_up(ns: &Namespace) {
    let name = format!("fence-{:x}", fastrand::u32(..));
    ns.put(CONFIG_MAP, &name, &[("key", "1")]);
    let fence = ns.run(&PodSpec::new(&name).with_container(json!({"envFrom": [{"configMapRef": {"name": name}}]})));
    fence.main().variables();
    let version = api::text(&ns.put(CONFIG_MAP, &name, &[("key", "2")])["metadata"]["resourceVersion"]);
    wait_for_report(&fence, &format!("False Old configmap/{name}@{version}"));
}

#[test]
fn a_crashed_container_is_behind_until_it_has_run_with_the_new_value() {
    let _cluster = shared_cluster();
    let ns = namespace("crashed");
    let routes = [users_of_one_key(), users_of_every_key()].concat();
    let with_init =
        routes.iter().filter(|it| ["env", "volume", "on-restart"].iter().any(|name| it.0["metadata"]["name"] == *name));
    let specs = with_init.cloned().map(with_failing_init_container).chain(routes.iter().cloned().map(crashing));
    let pods = Vec::from_iter(specs.map(|spec| ns.start(&spec)));
    in_parallel(&pods, hold_between_runs);
    let_the_driver_catch_up(&ns);
    pods.iter().for_each(|pod| assert_eq!(report(&pod.object()), "", "{} crashes with the newest value", pod.name));

    let mark = Mark::now();
    let version = write(&ns, &[("key", "v2")]);
    in_parallel(&pods, |pod| wait_for_report(pod, &format!("False Old {version}")));
    // The new files do not help a container that has not run with them.
    for pod in pods.iter().filter(|pod| pod.name.ends_with("volume")) {
        eventually("kubelet has written the new value", || {
            pod.republish();
            let file = pod.directory().join("volumes/kubernetes.io~secret/db/key");
            std::fs::read_to_string(file).is_ok_and(|value| value == "v2")
        });
    }
    let_the_driver_catch_up(&ns);
    pods.iter().for_each(|pod| assert_eq!(report(&pod.object()), format!("False Old {version}"), "{}", pod.name));

    // A `never` volume keeps its first value, however often the container restarts.
    let restarted = Vec::from_iter(pods.iter().filter(|pod| pod.name != "never"));
    in_parallel(&restarted, |pod| {
        set_image(pod, IMAGE);
        wait_for_report(pod, &format!("True CaughtUp {version}"));
        let restarts = || first_status(&pod.object())["restartCount"].as_u64();
        let before = restarts();
        eventually(&format!("{} has crashed again", pod.name), || {
            pod.republish();
            restarts() > before
        });
    });
    assert_eq!(patches(&ns, mark), pods.len() + restarted.len(), "a condition has flapped");
}

#[test]
fn a_crashed_container_is_current_again_after_a_revert_or_a_start_that_succeeds() {
    let _cluster = shared_cluster();
    let ns = namespace("recovered");
    let variables = users_of_one_key().into_iter().find(|pod| pod.0["metadata"]["name"] == "variables").unwrap();
    let specs = users_of_every_key().into_iter().map(crashing).chain([variables.script("[ $KEY = v3 ]")]);
    let pods = Vec::from_iter(specs.map(|spec| ns.start(&spec)));
    in_parallel(&pods, hold_between_runs);
    let_the_driver_catch_up(&ns);
    for (value, expected) in [("v2", "False Old"), ("v1", "True CaughtUp"), ("v3", "False Old")] {
        let version = write(&ns, &[("key", value)]);
        in_parallel(&pods, |pod| {
            eventually_eq(&format!("{} is judged against {value}", pod.name), format!("{expected} {version}"), || {
                pod.republish();
                report(&pod.object())
            });
        });
    }
    let recovering = pods.last().unwrap();
    set_image(recovering, IMAGE);
    eventually("the running container is current", || report(&recovering.object()).starts_with("True CaughtUp"));
}

#[test]
fn soak_the_condition_does_not_flap_while_a_container_keeps_crashing() {
    let _cluster = shared_cluster();
    let ns = namespace("flapping");
    let specs = users_of_every_key().into_iter().map(|pod| pod.script("sleep 2; false"));
    let pods = Vec::from_iter(specs.map(|spec| ns.run(&spec)));
    let watches = Vec::from_iter(pods.iter().map(|pod| api::watch(&ns.path("v1", "pods"), &pod.name)));
    // Without this, kubelet would wait for ten seconds or more before each restart.
    let hurry = || {
        pods.iter().for_each(Pod::republish);
        std::thread::sleep(std::time::Duration::from_millis(500));
    };
    let versions = meanwhile(hurry, || {
        Vec::from_iter((0..count(1, pods.len())).map(|round| {
            // The hardest run to judge is one that starts just after the write.
            eventually("the container is between two runs", || {
                first_status(&pods[round].object())["state"]["running"].is_null()
            });
            let version = write(&ns, &[("key", &format!("new-{round}"))]);
            in_parallel(&pods, |pod| {
                let restarts = || first_status(&pod.object())["restartCount"].as_u64().unwrap_or_default();
                let before = restarts();
                eventually(&format!("{} has caught up and crashed again", pod.name), || {
                    restarts() > before + 1 && !report(&pod.object()).starts_with("False")
                });
            });
            version
        }))
    });
    for (pod, watch) in pods.iter().zip(watches) {
        api::delete(&pod.path());
        let states =
            watch.map(|event| event["object"].clone()).take_while(|it| it["metadata"]["deletionTimestamp"].is_null());
        let mut reports = Vec::from_iter(states.map(|it| report(&it)).filter(|report| !report.is_empty()));
        reports.dedup();
        // Each change of the condition must be to a later version, or from behind to current.
        let place = |report: &String| (versions.iter().position(|it| report.ends_with(it)), report.starts_with("True"));
        assert!(reports.iter().all(|report| place(report).0.is_some()), "{}: {reports:#?}", pod.name);
        assert!(reports.iter().map(place).is_sorted(), "{}: {reports:#?}", pod.name);
    }
}

#[test]
fn a_pod_that_never_becomes_ready_is_judged_like_any_other() {
    let _cluster = shared_cluster();
    let ns = namespace("unready");
    let probe = json!({"exec": {"command": ["false"]}, "periodSeconds": 600});
    let pods = ["readinessProbe", "startupProbe"].map(|kind| {
        ns.run(&users_of_one_key().remove(0).named(&kind.to_lowercase()).with_container(json!({kind: probe})))
    });
    let_the_driver_catch_up(&ns);
    pods.iter().for_each(|pod| assert_eq!(report(&pod.object()), ""));
    for (value, expected) in [("v2", "False Old"), ("v1", "True CaughtUp")] {
        let version = write(&ns, &[("key", value)]);
        pods.iter().for_each(|pod| wait_for_report(pod, &format!("{expected} {version}")));
    }
}

#[test]
fn a_write_of_an_unused_key_changes_no_condition() {
    let _cluster = shared_cluster();
    let ns = namespace("unused");
    let mut specs = users_of_one_key();
    // Kubelet's own update of a whole volume would change the reason from `Old` to `Delivered` at any moment.
    let items = specs.iter_mut().find(|pod| pod.0["metadata"]["name"] == "items").unwrap();
    *items =
        items.clone().with_container(json!({"volumeMounts": [{"name": "db", "subPath": "key", "mountPath": "/key"}]}));
    let pods = in_parallel(&specs, |spec| ns.run(spec));
    let_the_driver_catch_up(&ns);
    let env = &pods[0];

    for used in [&[("key", "v2")][..], &[("key", "v3")], &[]] {
        let version = write(&ns, used);
        for pod in &pods {
            eventually(&format!("{} lacks {version}", pod.name), || report(&pod.object()).contains(&version));
        }
        wait_for_report(env, &format!("False {} {version}", if used.is_empty() { "Blocked" } else { "Old" }));
        let_the_driver_catch_up(&ns);
        let mark = Mark::now();
        for count in 0..20 {
            write(&ns, &[used, &[("unused", &count.to_string())]].concat());
        }
        let_the_driver_catch_up(&ns);
        assert_eq!(patches(&ns, mark), 0, "patches with {used:?}");
    }
    let revert = write(&ns, &[("key", "v1")]);
    pods.iter().for_each(|pod| wait_for_report(pod, &format!("True CaughtUp {revert}")));
}

#[test]
fn a_write_of_an_unused_key_makes_the_driver_read_nothing() {
    let _cluster = shared_cluster();
    let ns = namespace("unread");
    let pod = ns.run(&users_of_one_key().remove(0));
    let_the_driver_catch_up(&ns);
    let version = write(&ns, &[("key", "v2")]);
    wait_for_report(&pod, &format!("False Old {version}"));
    let_the_driver_catch_up(&ns);

    let mark = Mark::now();
    write(&ns, &[("key", "v2"), ("unused", "1")]);
    let_the_driver_catch_up(&ns);
    let mut reads = mark.since(&format!("/namespaces/{}/secrets/db", ns.name));
    reads.retain(|request| request.user.ends_with(":downward-csi"));
    assert!(reads.is_empty(), "{reads:?}");

    let revert = write(&ns, &[("key", "v1"), ("unused", "1")]);
    wait_for_report(&pod, &format!("True CaughtUp {revert}"));
}

#[test]
fn the_cause_of_a_block_has_a_condition_of_its_own() {
    let _cluster = shared_cluster();
    let ns = namespace("blocked");
    let pod = ns.run(&users_of_one_key().remove(0));
    let mark = Mark::now();
    let version = write(&ns, &[("other", "v1")]);
    wait_for_report(&pod, &format!("False Blocked {version}"));
    let replaceable = condition(&pod.object(), REPLACEABLE);
    assert_eq!(replaceable["status"], "False");
    assert_eq!(replaceable["message"], "new pods would not start: the key \"key\" of Secret \"db\" does not exist");

    let version = write(&ns, &[("key", "v2")]);
    wait_for_report(&pod, &format!("False Old {version}"));
    assert_eq!(condition(&pod.object(), REPLACEABLE), Value::Null);
    eventually_eq("each change has taken one patch", 2, || patches(&ns, mark));
}

#[test]
fn a_required_secret_that_is_reported_as_deleted_blocks_the_pod_even_if_it_is_created_again_at_once() {
    let _cluster = shared_cluster();
    let ns = namespace("recreated");
    let pod = ns.run(&users_of_one_key().remove(0));
    wait_for_report(&pod, &format!("False Old {}", write(&ns, &[("key", "v2")])));
    let events = api::watch(&ns.path("v1", "pods"), &pod.name);
    for round in 0..400 {
        ns.delete(SECRET, "db");
        write(&ns, &[("key", &round.to_string())]);
    }
    let last = format!("False Old {}", write(&ns, &[("key", "last")]));
    wait_for_report(&pod, &last);
    for report in events.map(|event| report(&event["object"])).take_while(|report| *report != last) {
        assert_ne!(report, "False Old secret/db@deleted", "the controller would start a rollout for this report");
    }
}

/// The test runner gives the tests of a module with this name a cluster of their own.
mod disruptive {
    use super::*;

    #[test]
    fn a_restarted_driver_keeps_the_version_unless_the_used_data_has_changed() {
        let _cluster = whole_cluster();
        let ns = namespace("restarted");
        let pod = ns.run(&users_of_one_key().remove(0));
        let_the_driver_catch_up(&ns);
        let version = write(&ns, &[("key", "v2")]);
        wait_for_report(&pod, &format!("False Old {version}"));
        write(&ns, &[("key", "v2"), ("unused", "1")]);
        driver::crash();
        let_the_driver_catch_up(&ns);
        assert_eq!(report(&pod.object()), format!("False Old {version}"));

        let outage = driver::hold();
        let version = write(&ns, &[("key", "v3")]);
        drop(outage);
        wait_for_report(&pod, &format!("False Old {version}"));
    }
}
