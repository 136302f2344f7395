//! The driver's answers to queries about which containers have an old value, on the real kubelet.

use sanity_tests::driver::holders;
use sanity_tests::*;

const MODE_NAMES: [(&str, &str); 3] = [("live", "live"), ("never", "never"), ("restart", "onRestart")];

/// Waits until the pod's status shows every container running, so that the answer to the next query is stable.
fn run(ns: &Namespace, spec: &PodSpec) -> Pod {
    let pod = ns.run(spec);
    eventually("every container runs", || {
        let statuses = pod.object()["status"]["containerStatuses"].take();
        statuses.as_array().is_some_and(|all| all.iter().all(|status| status["started"] == true))
    });
    pod
}

#[test]
fn each_mode_and_sub_path_is_old_exactly_while_its_container_reads_the_old_value() {
    let ns = Namespace::with_objects("query-modes", &["db"]);
    let add = |spec: PodSpec, (name, mode)| spec.volume(name, &[("secrets", "db"), ("refresh", mode)]);
    let spec = MODE_NAMES.into_iter().fold(PodSpec::new("web"), add).container("part");
    let add = |spec: PodSpec, (name, _)| spec.sub_path(name, "secrets/db/key", &format!("/{name}"));
    let pod = run(&ns, &MODE_NAMES.into_iter().fold(spec.with_container(json!({"volumeMounts": []})), add));
    let assert_matches_the_files = |value: &str, has_changed: bool| {
        let mut expected = Vec::new();
        for (container, path) in [("main", "/secrets/db/key"), ("part", "")] {
            for (volume, _) in MODE_NAMES {
                let is_current = pod.container(container).text(&format!("{volume}{path}")) == value;
                let state = match is_current {
                    true if (container, volume) == ("main", "live") && has_changed => "delivered",
                    true => "current",
                    false => "old",
                };
                expected.push(format!("{container} {volume} {state}"));
            }
        }
        assert_eq!(holders(&pod, "db"), expected, "when the API has {value}");
        expected.iter().filter(|row| row.ends_with("old")).count()
    };
    let rotate = |value: &str| {
        ns.put(SECRET, "db", &[("key", value)]);
        ["live", "restart"].iter().for_each(|volume| pod.target(volume).wait_for("secrets/db/key", value));
        assert_matches_the_files(value, true)
    };
    assert_eq!(assert_matches_the_files("v1", false), 0);
    assert_eq!(rotate("v2"), 5);
    assert_eq!(rotate("v3"), 5);
    pod.restart_container("part");
    assert_eq!(assert_matches_the_files("v3", true), 3);
    assert_eq!(rotate("v1"), 2, "a container that never saw the rotation has what the API has again");
}

#[test]
fn only_the_rotated_object_is_old_and_only_where_a_container_sees_a_changed_key() {
    let ns = Namespace::with_objects("query-objects", &["db", "api"]);
    ns.put(SECRET, "db", &[("user", "app"), ("password", "p1"), ("unused", "u1")]);
    let files = "[{path: url, content: '${secret:db/user}:${secret:db/password}?${secret:api/key}'},
                  {path: user, content: '${secret:db/user}'}]";
    let spec = PodSpec::new("web").volume("v", &[("files", files)]).container("user");
    let pod = run(&ns, &spec.with_container(json!({"volumeMounts": []})).sub_path("v", "user", "/user"));

    ns.put(SECRET, "db", &[("user", "app"), ("password", "p1"), ("unused", "u2")]);
    assert_eq!(holders(&pod, "db"), ["main v current", "user v current"], "no file has that key");
    ns.put(SECRET, "db", &[("user", "app"), ("password", "p2")]);
    assert_eq!(holders(&pod, "db"), ["main v old", "user v current"], "with no wait for the driver's watch");
    pod.target("v").wait_for("url", "app:p2?v1");
    assert_eq!(holders(&pod, "db"), ["main v old", "user v current"]);
    assert_eq!(holders(&pod, "api"), ["main v current", "user v current"]);
    assert_eq!(holders(&pod, "unnamed"), [""; 0]);

    ns.delete(SECRET, "api");
    eventually_eq("the volume is blocked", ["main old missing", "user current missing"], || {
        ns.cli("holders secret/api -o json").columns(&["container", "state", "blocked"])
    });
}

#[test]
fn a_built_in_source_is_followed_through_a_mount_path_with_a_symbolic_link() {
    let ns = Namespace::with_objects("query-link", &["db"]);
    // The image has no link to a directory, so an init container makes one.
    let link = json!({"name": "link", "image": "localhost/busybox:1", "imagePullPolicy": "Never",
        "command": ["sh", "-c", "mkdir /dir/real && ln -s real /dir/link"],
        "volumeMounts": [{"name": "dir", "mountPath": "/dir"}]});
    let spec = PodSpec::new("web").any_volume("dir", json!({"emptyDir": {}}));
    let spec = spec.any_volume("v", json!({"secret": {"secretName": "db"}})).behind_from("v", &[]);
    let mounts = json!([{"name": "dir", "mountPath": "/dir"}, {"name": "v", "mountPath": "/dir/link/v"}]);
    let spec = spec.with_container(json!({"volumeMounts": mounts})).with_spec(json!({"initContainers": [link]}));
    let pod = run(&ns, &spec);
    assert_eq!(pod.main().text("dir/real/v/key"), "v1");
    assert_eq!(holders(&pod, "db"), ["main v current"]);
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.target("v").wait_for("key", "v2");
    assert_eq!(holders(&pod, "db"), ["main v old"]);
    pod.restart();
    assert_eq!(holders(&pod, "db"), ["main v current"]);
}

#[test]
fn a_pod_that_may_no_longer_read_the_object_is_unknown_once_that_changes() {
    let ns = Namespace::with_objects("query-revoked", &["db"]);
    let pod = run(&ns, &PodSpec::new("web").volume("v", &[("secrets", "db"), ("refresh", "never")]));
    ns.revoke(ACCOUNT, SECRET, "db");
    assert_eq!(holders(&pod, "db"), ["main v current"]);
    ns.put(SECRET, "db", &[("key", "v2")]);
    assert_eq!(holders(&pod, "db"), ["main v unknown"]);
    eventually("the cause is given", || ns.cli("holders secret/db").err.contains("may no longer read"));
}

#[test]
fn a_snapshot_carries_only_the_predecessors_that_may_be_held() {
    let ns = Namespace::with_objects("query-pruned", &["db"]);
    let pod = run(&ns, &PodSpec::new("web").volume("v", &[("secrets", "db")]));
    let predecessors = |directory: std::path::PathBuf| {
        let mut names = [0; 8192];
        let length = rustix::fs::listxattr(directory, &mut names).unwrap();
        String::from_utf8_lossy(&names[..length]).matches("predecessor").count()
    };
    let mut round = 1;
    // A container that starts elsewhere on the node holds every pool for a moment, so one round may not be enough.
    eventually_eq("only the held one and the last one are left", 2, || {
        for _ in 0..5 {
            round += 1;
            ns.put(SECRET, "db", &[("key", format!("v{round}"))]);
            pod.target("v").wait_for("secrets/db/key", &format!("v{round}"));
        }
        predecessors(pod.target("v").path(""))
    });
    assert_eq!(holders(&pod, "db"), ["main v old"]);
}

#[test]
fn an_answer_has_no_value_or_digest_and_only_the_pods_that_were_named() {
    let (ns, mut markers) = (Namespace::with_objects("query-leak", &["db"]), Markers::default());
    ns.put(SECRET, "db", &[("key", markers.new_value())]);
    let [pod, other] = ["web", "other"].map(|name| run(&ns, &PodSpec::new(name).volume("v", &[("secrets", "db")])));
    let value = markers.new_value();
    ns.put(SECRET, "db", &[("key", &value)]);
    pod.target("v").wait_for("secrets/db/key", &value);

    let query = driver::holders_query(&[&pod], SECRET, "db");
    let (object, route) = (json!({"kind": "Secret", "name": "db"}), json!({"driver": {"volume": "v"}}));
    let finding = json!({"pod": pod.uid, "container": "main", "object": object, "route": route, "verdict": "old", "blocked": null, "lastRun": "notBehind"});
    let answer = driver::ask(&query);
    assert_eq!(answer["findings"], json!([finding]));
    markers.assert_not_in("the answer", &answer.to_string());
    assert_eq!(driver::ask(&query.replace(&ns.name, "default"))["findings"], json!([]));
    let of_both = driver::ask(&driver::holders_query(&[&pod, &other], SECRET, "db"));
    assert_eq!(of_both["findings"].as_array().unwrap().len(), 2);
    markers.assert_not_in("inspect", &json!(driver::inspect(&pod)).to_string());

    let refused = driver::pod().exec_in("driver", &["downward-csi", "inspect", "--query", "kind=Pod"]).unwrap_err();
    assert!(refused.contains("the query is not valid"), "{refused}");
}

#[test]
fn the_query_port_answers_in_the_drivers_own_network_and_no_other_pod_can_reach_it() {
    let ns = Namespace::with_objects("query-port", &["db"]);
    let pod = run(&ns, &PodSpec::new("web").volume("v", &[("secrets", "db")]).with_spec(json!({"hostNetwork": false})));
    let query = driver::holders_query(&[&pod], SECRET, "db");
    let network = format!("--net=/proc/{}/ns/net", driver::container().pid);
    let from_inside = |url: String| {
        node::try_run(&["nsenter", &network, "curl", "-sSf", "--noproxy", "*", "--data", &query, &url], "")
    };
    let answer = driver::ask_through(|| from_inside("http://127.0.0.1:9809/holders".to_owned()).unwrap());
    assert_eq!(answer["findings"][0]["verdict"], "current");
    for route in ["inspect", "metrics"] {
        assert!(from_inside(format!("http://127.0.0.1:9809/{route}")).unwrap_err().contains("404"));
    }

    let address = api::text(&driver::pod().object()["status"]["podIP"]);
    let from_the_pod = |rest: &str| pod.exec(&format!("wget -qO- 'http://{address}:{rest}'"));
    assert_eq!(from_the_pod("9808/healthz").unwrap(), "ok\n");
    let refused = from_the_pod("9809/holders").unwrap_err();
    assert!(refused.contains("Connection refused"), "{refused}");
}
