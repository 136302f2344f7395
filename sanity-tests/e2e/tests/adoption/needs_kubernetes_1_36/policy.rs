//! Checks which volumes the policy adopts, with server-side dry runs. `convert` must give the same result in every
//! case.

use std::collections::BTreeMap;

use sanity_tests::*;

use crate::support::*;

/// Admits each pod in a namespace whose label is `label`, and asserts that `convert` gives it the same volumes.
#[track_caller]
pub fn admit_and_convert(ns: &Namespace, label: &str, pods: &[PodSpec]) -> Vec<Value> {
    // Every namespace has the account `default`, and a mirror pod may name none.
    let pods: Vec<_> = pods.iter().map(|pod| pod.clone().account("")).collect();
    eventually("the account exists", || api::find(&ns.path("v1", "serviceaccounts/default")));
    let converted = convert(
        &["--node-identity", "--refresh", label],
        &Value::from_iter(pods.iter().map(|pod| pod.0.clone())).to_string(),
    );
    // Pass the converted pods through the API server too, so that they get the same defaults, such as modes. This uses
    // the driver's namespace, which the policy leaves alone. The annotations for variables are refused there, so they
    // get another prefix first.
    let converted = converted.replace("env.downward.csi/", "env.example.com/");
    let defaulted = kubectl(driver::NAMESPACE, &["create", "--dry-run=server", "-o=json", "-f-"], &converted);
    let defaulted: Vec<Value> =
        serde_json::Deserializer::from_str(&defaulted).into_iter().map(Result::unwrap).collect();
    assert_eq!(defaulted.len(), pods.len());

    let admitted: Vec<_> = pods.iter().map(|pod| admit(ns, pod)).collect();
    for ((pod, admitted), converted) in pods.iter().zip(&admitted).zip(&defaulted) {
        // The API server runs the policies in no set order, and each adds its volumes at the end.
        let by_name = |pod| BTreeMap::from_iter(volumes(pod).into_iter().map(|it| (it["name"].to_string(), it)));
        assert_eq!(by_name(admitted), by_name(converted), "the policy and convert differ on {}", pod.0);
        assert_eq!(excluded_from_backups(admitted), excluded_from_backups(converted), "{}", pod.0);
        for list in ["containers", "initContainers"] {
            assert_eq!(admitted["spec"][list], converted["spec"][list]);
        }
    }
    admitted
}

/// Admits and converts the pod of each row, and asserts that its one volume gets the row's refresh mode. The mode ""
/// means that the volume must not be adopted.
#[track_caller]
fn assert_modes(ns: &Namespace, label: &str, rows: &[(PodSpec, &str)]) {
    let pods: Vec<_> = rows.iter().map(|(pod, _)| pod.clone()).collect();
    for (admitted, (pod, mode)) in admit_and_convert(ns, label, &pods).iter().zip(rows) {
        let expected = Vec::from_iter((!mode.is_empty()).then(|| format!("downward-0 db {mode}")));
        assert_eq!(adopted(admitted), expected, "{}", pod.0);
    }
}

/// Creates a RuntimeClass and returns its name. The API server refuses a pod whose RuntimeClass does not exist.
pub fn runtime_class(ns: &Namespace) -> String {
    api::create("/apis/node.k8s.io/v1/runtimeclasses", &json!({"metadata": {"name": ns.name}, "handler": "runc"}));
    ns.name.clone()
}

fn web() -> PodSpec {
    controlled(ordinary("web"))
}

fn annotated(pod: PodSpec, value: &str) -> PodSpec {
    with_metadata(pod, json!({"annotations": {"adopt.downward.csi/db": value}}))
}

#[test]
fn the_volume_keeps_its_name_and_its_mounts_point_to_the_drivers() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("shape", "live");
    let pod = admit(&ns, &web().with_spec(json!({"automountServiceAccountToken": true})));
    let [source, token, ours] = &volumes(&pod)[..] else { panic!("{pod}") };
    assert_eq!(*source, json!({"name": "db", "secret": {"secretName": "db", "defaultMode": 0o644}}));
    let attributes = json!({"from": "db", "refresh": "live"});
    let csi = json!({"driver": "node.downward.csi", "readOnly": true, "volumeAttributes": attributes});
    assert_eq!(*ours, json!({"name": "downward-0", "csi": csi}));
    assert!(api::text(&token["name"]).starts_with("kube-api-access-") && token["projected"].is_object(), "{token}");
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0], json!({"name": "downward-0", "mountPath": "/db"}));
}

#[test]
fn a_label_makes_a_volume_with_no_object_live() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("no-object", "never");
    let with_source = |source: Value| {
        controlled(PodSpec::new("web").any_volume("db", source)).with_spec(json!({"hostNetwork": false}))
    };
    let own_fields = || with_source(json!({"downwardAPI": {}}));
    let rows = [
        (own_fields(), "live"),
        (with_label(own_fields(), "onRestart"), "live"),
        (with_label(own_fields(), "none"), ""),
        (annotated(own_fields(), "never"), "never"),
        (with_source(json!({"projected": {"sources": [{"downwardAPI": {}}]}})), "live"),
        (with_source(json!({"projected": {"sources": [{"downwardAPI": {}}, {"secret": {"name": "db"}}]}})), "never"),
    ];
    assert_modes(&ns, "never", &rows);
}

#[test]
fn an_annotation_wins_over_the_pods_label_and_that_over_the_namespaces() {
    let _cluster = shared_cluster();
    let own_choices = [
        (with_label(web(), "Never"), "never"),
        (with_label(web(), "NONE"), ""),
        (annotated(web(), "LIVE"), "live"),
        (annotated(web(), "none"), ""),
        (annotated(with_label(web(), "none"), "onrestart"), "onRestart"),
        (annotated(with_label(web(), "live"), "None"), ""),
    ];
    for (ns, label, mode) in
        [(labelled_namespace("wins", "ONRESTART"), "ONRESTART", "onRestart"), (namespace("wins"), "none", "")]
    {
        assert_modes(&ns, label, &[&own_choices[..], &[(web(), mode)]].concat());
    }
}

#[test]
fn some_pods_and_volumes_are_never_adopted() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("never", "live");
    let with_source = |source: Value| with_label(PodSpec::new("web").any_volume("db", source), "live");
    let beside_a_secret = |source| with_source(json!({"projected": {"sources": [{"secret": {"name": "db"}}, source]}}));
    let with_path =
        |path: &str| with_source(json!({"secret": {"secretName": "db", "items": [{"key": "k", "path": path}]}}));
    let adoptable = || with_source(json!({"downwardAPI": {}}));
    let mounted_again = |mut mount: Value| {
        merge(&mut mount, json!({"name": "db", "mountPath": "/again"}));
        adoptable().container("second").with_container(json!({"securityContext": {"privileged": true}})).mount(mount)
    };
    let certificate = json!({"signerName": "example.com/a", "keyType": "ED25519", "credentialBundlePath": "c"});
    let in_init =
        json!({"initContainers": adoptable().with_container(json!({"name": "init"})).0["spec"]["containers"]});
    let unmounted = || adoptable().with_container(json!({"volumeMounts": []}));
    let rows = [
        (adoptable(), "live"),
        (with_metadata(adoptable(), json!({"annotations": {"kubernetes.io/config.mirror": "a"}})), ""),
        (adoptable().with_spec(json!({"os": {"name": "windows"}})), ""),
        (adoptable().with_spec(json!({"os": {"name": "linux"}})), "live"),
        (adoptable().with_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}})), ""),
        (unmounted(), ""),
        (unmounted().with_spec(in_init), "live"),
        (mounted_again(json!({"subPathExpr": "$(A)"})), ""),
        (mounted_again(json!({"subPath": "a"})), "live"),
        (mounted_again(json!({"subPath": "..data"})), ""),
        (mounted_again(json!({"subPath": "./..data/key"})), ""),
        (mounted_again(json!({"subPath": "a/..data"})), "live"),
        (mounted_again(json!({"mountPropagation": "Bidirectional"})), ""),
        (mounted_again(json!({"mountPropagation": "HostToContainer"})), "live"),
        (beside_a_secret(json!({"configMap": {"name": "a"}})), "live"),
        (beside_a_secret(json!({"serviceAccountToken": {"path": "t"}})), ""),
        (beside_a_secret(json!({"clusterTrustBundle": {"name": "a", "path": "t"}})), ""),
        (beside_a_secret(json!({"podCertificate": certificate})), ""),
        (with_path(&"a/".repeat(250)), "live"),
        (with_path(&"a/".repeat(251)), ""),
        (with_path("./..a"), ""),
        (with_source(json!({"projected": {}})), "live"),
        (with_source(json!({"emptyDir": {}})), ""),
    ];
    assert_modes(&ns, "live", &rows);

    let in_the_drivers = format!("/api/v1/namespaces/{}/pods?dryRun=All", driver::NAMESPACE);
    assert_eq!(adopted(&api::create(&in_the_drivers, &adoptable().account("").0)), [""; 0]);
}

#[test]
fn some_pods_are_adopted_only_by_their_own_label() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("own", "live");
    let mut merely_owned = web();
    merely_owned.0["metadata"]["ownerReferences"][0]["controller"] = false.into();
    let owned_by = |version: &str, kind: &str| {
        let mut pod = web();
        merge(&mut pod.0["metadata"]["ownerReferences"][0], json!({"apiVersion": version, "kind": kind}));
        pod
    };
    let built_in =
        [("apps/v1", "StatefulSet"), ("apps/v1", "DaemonSet"), ("batch/v1", "Job"), ("v1", "ReplicationController")];
    assert_modes(&ns, "live", &built_in.map(|(version, kind)| (owned_by(version, kind), "live")));
    for pod in [
        owned_by("postgresql.cnpg.io/v1", "Cluster"),
        owned_by("apps.kruise.io/v1beta1", "StatefulSet"),
        web().with_spec(json!({"hostNetwork": true})),
        web().with_spec(json!({"runtimeClassName": runtime_class(&ns)})),
        ordinary("bare"),
        merely_owned,
    ] {
        let rows = [
            (pod.clone(), ""),
            (annotated(pod.clone(), "live"), ""),
            (with_label(pod.clone(), "never"), "never"),
            (annotated(with_label(pod, "none"), "live"), "live"),
        ];
        assert_modes(&ns, "live", &rows);
    }
}

#[test]
fn admitting_an_adopted_pod_again_changes_nothing() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("twice", "live");
    let once = admit(&ns, &web().any_volume("app", json!({"configMap": {"name": "app"}})));
    assert_eq!(adopted(&once), ["downward-0 db live", "downward-1 app live"]);
    let again = web().with_spec(once["spec"].clone());
    assert_eq!(admit(&ns, &with_label(again.clone(), "never"))["spec"], once["spec"]);

    let one_more = admit(&ns, &again.any_volume("new", secret("new")));
    assert_eq!(adopted(&one_more)[2..], ["downward-2 new live"]);
}

fn with_many_volumes(count: usize) -> PodSpec {
    let items = ["a", "b", "c"].map(|key| json!({"key": key, "path": key}));
    let source = json!({"secret": {"secretName": "db", "items": items}});
    let pod = (1..count).fold(web(), |pod, index| pod.any_volume(&format!("v{index}"), source.clone()));
    pod.container("second").container("third")
}

#[test]
fn four_hundred_volumes_are_adopted_and_of_a_thousand_volumes_says_why_not() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("many", "live");
    let adopted = adopted(&admit_and_convert(&ns, "live", &[with_many_volumes(400)])[0]);
    assert_eq!((adopted.len(), &*adopted[399]), (400, "downward-399 v399 live"));

    let unscheduled =
        with_label(with_many_volumes(1000), "live").with_spec(json!({"nodeName": null, "schedulerName": "none"}));
    let pod = ns.create(&with_metadata(unscheduled, json!({"ownerReferences": null})).0);
    assert_eq!(volumes(&pod).len(), 1000);
    ns.cli("volumes")
        .exits(0)
        .says("the pod has 1000 volumes and 3000 mounts, but the adoption policy accepts at most 400");
}

#[test]
fn a_pod_on_which_the_policy_fails_is_created_as_it_was() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("fault", "live");
    let beside = |number: &str| web().any_volume(&format!("downward-{number}"), json!({"emptyDir": {}}));
    assert_modes(&ns, "live", &[(beside(&i64::MAX.to_string()), ""), (beside(&"9".repeat(30)), "")]);
}

/// A policy that runs makes the API server admit the pod twice, even when it changes nothing.
#[test]
fn no_policy_runs_on_a_pod_for_which_nothing_asks() {
    const PODS: u64 = 20;
    let _cluster = whole_cluster();
    let ns = namespace("unasked");
    let runs_so_far = || -> u64 {
        let metrics = api::text(&api::get("/metrics"));
        let series = metrics.lines().filter(|line| line.starts_with("apiserver_mutating_admission_policy_check_total"));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let runs_for = |pod: &PodSpec| {
        let before = runs_so_far();
        (0..PODS).for_each(|_| drop(admit(&ns, pod)));
        runs_so_far() - before
    };
    assert!(runs_for(&with_label(web(), "live")) >= PODS, "the metric does not count the policy's runs");
    // The count may be above zero, because a controller from an earlier test may still create a pod.
    assert!(runs_for(&web()) < PODS);
    let only_a_token = PodSpec::new("web").with_spec(json!({"automountServiceAccountToken": true}));
    assert!(runs_for(&with_label(only_a_token, "live")) < PODS);
}

/// The time that the API server takes for a CEL loop over a map grows with the square of the map's size.
#[test]
fn thirty_five_thousand_annotations_cost_the_policies_little() {
    let _cluster = whole_cluster();
    let ns = labelled_namespace("annotations", "live");
    let annotations = Value::from_iter((0..35_000).map(|n| (format!("a{n}"), "")));
    let pod = with_metadata(web(), json!({"annotations": annotations}));
    let seconds_of_cpu = || -> f64 {
        let metrics = api::text(&api::get("/metrics"));
        metrics.lines().find_map(|line| line.strip_prefix("process_cpu_seconds_total ")).unwrap().parse().unwrap()
    };
    let cost_of = |resource: &str, object: &Value| {
        let before = seconds_of_cpu();
        let [_, _, admitted] = [(); 3].map(|()| api::create(&ns.path("v1", &format!("{resource}?dryRun=All")), object));
        (seconds_of_cpu() - before, admitted)
    };
    // No policy looks at a PodTemplate.
    let (without, _) =
        cost_of("podtemplates", &json!({"metadata": pod.0["metadata"], "template": {"spec": pod.0["spec"]}}));
    let (with, admitted) = cost_of("pods", &pod.0);
    println!("{with:.2} s of CPU with the policies, and {without:.2} s without");
    assert!(with < 4.0 * without, "{with} s against {without} s");
    assert_eq!(adopted(&admitted), ["downward-0 db live"]);

    let asking = pod.annotation("env.downward.csi/A", "a");
    let refusal = api::request("POST", &ns.path("v1", "pods?dryRun=All"), &asking.0).unwrap_err();
    assert!(refusal.message.contains("at most 1000 annotations"), "{refusal}");
}
