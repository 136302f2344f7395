//! Facts and filters under the chart's default values. The program `disruptive` tests the facts that `facts.allow` must
//! list.

use sanity_tests::*;

#[test]
fn by_default_the_driver_may_get_one_namespace_and_watch_no_owner() {
    let can = |verb: &str, group: &str, resource: &str, name: &str| {
        let action = json!({"verb": verb, "group": group, "resource": resource, "name": name});
        api::can(driver::NAMESPACE, "downward-csi", &action)
    };
    assert!(can("get", "", "namespaces", "kube-system") && !can("get", "", "namespaces", "default"));
    for verb in ["list", "watch"] {
        assert!(!can(verb, "", "namespaces", "kube-system") && !can(verb, "apps", "deployments", ""), "{verb}");
    }
}

#[test]
fn a_fact_that_is_not_listed_reaches_no_pod_and_a_template_says_what_stays_as_text() {
    let ns = Namespace::with_objects("unlisted", &["app"]);
    let namespace = format!("/api/v1/namespaces/{}", ns.name);
    let uid = api::text(
        &api::patch(&namespace, &json!({"metadata": {"labels": {"team": "hidden-team"}}}))["metadata"]["uid"],
    );
    let text = "${pod:ip} ${namespace:uid} ${namespaceLabel:team}";
    ns.put(CONFIG_MAP, "app", &[("t", text)]);
    let files = "[{path: t, template: '${configMap:app/t}', uses: 'pod, node'}, {path: otel, content: '${otel}'}]";
    let pod = ns.start(&PodSpec::new("allowed").volume("v", &[("files", files), ("refresh", "live")]));
    let files = "[{path: a, content: '${namespaceLabel:team:-none} ${namespaceLabel:nope:-none}', optional: true}]";
    let refused = ns.start(&PodSpec::new("refused").volume("v", &[("files", files)]));

    let lines = ["team", "nope"].map(|key| format!("add \"namespaceLabel:{key}\" to the chart's facts.allow"));
    refused.wait_for_event("FailedMount", &[&lines[0], &lines[1]]);
    let volume = pod.main().dir("v");
    assert_eq!(volume.text("t"), text);
    pod.wait_for_event("ReferenceNotExpanded", &["${pod:ip}", "stays as text", "status.podIP"]);
    ns.put(CONFIG_MAP, "app", &[("t", "${node:allocatable/pods:-none}")]);
    pod.wait_for_event("RefreshBlocked", &["add \"node:allocatable/pods\" to the chart's facts.allow"]);

    let all = json!([volume.tree(), volume.text("..meta/snapshot.json"), pod.events(), refused.events()]).to_string();
    assert!(all.contains("k8s.cluster.uid=") && !all.contains(&uid) && !all.contains("hidden-team"), "{all}");
}

#[test]
fn holders_is_exact_for_a_filtered_value_and_a_bad_value_is_never_shown() {
    let ns = Namespace::with_objects("filtered", &["db"]);
    let write = |password: &str, other: u32| {
        ns.put(SECRET, "db", &[("key", json!({"db": {"password": password}, "other": other}).to_string())]);
    };
    write("p@1\n", 1);
    let files = "[{path: url, content: '${secret:db/key|field:/db/password|trim|url}'}]";
    let spec = PodSpec::new("pod").volume("restart", &[("files", files)]);
    let pod = ns.run(&spec.volume("never", &[("files", files), ("refresh", "never")]));
    assert_eq!(pod.main().text("/restart/url"), "p%401");

    write("p@1", 2);
    assert_eq!(driver::holders(&pod, "db"), ["main never current", "main restart current"]);
    write("p@2", 2);
    pod.target("restart").wait_for("url", "p%402");
    assert_eq!(driver::holders(&pod, "db"), ["main never old", "main restart old"]);

    let mut markers = Markers::default();
    ns.put(SECRET, "db", &[("key", markers.new_value())]);
    pod.wait_for_event("RefreshBlocked", &["the key \"key\" of Secret \"db\" is not JSON"]);
    markers.assert_not_in("the Events and the log", &format!("{} {}", json!(pod.events()), driver::logs()));
}
