//! Which volumes the policy adopts, by server-side dry runs. `convert` must give the same in every case.

use sanity_tests::*;

use crate::support::*;

/// Admits each pod in a namespace whose label is `label`, and asserts that `convert` gives it the same volumes.
#[track_caller]
pub fn admit_and_convert(ns: &Namespace, label: &str, pods: &[PodSpec]) -> Vec<Value> {
    // Every namespace has the account `default`, and a mirror pod may name none.
    let pods: Vec<_> = pods.iter().map(|pod| pod.clone().account("")).collect();
    eventually("the account exists", || api::find(&ns.path("v1", "serviceaccounts/default")));
    let converted = convert(&["--refresh", label], &Value::from_iter(pods.iter().map(|pod| pod.0.clone())).to_string());
    // The API server fills in defaults, such as modes. The policy leaves the driver's namespace alone, and with another
    // prefix the annotations for variables are not refused there.
    let converted = converted.replace("env.downward.csi/", "env.example.com/");
    let defaulted = kubectl(driver::NAMESPACE, &["create", "--dry-run=server", "-o=json", "-f-"], &converted);
    let defaulted: Vec<Value> =
        serde_json::Deserializer::from_str(&defaulted).into_iter().map(Result::unwrap).collect();
    assert_eq!(defaulted.len(), pods.len());

    let admitted: Vec<_> = pods.iter().map(|pod| admit(ns, pod)).collect();
    for ((pod, admitted), converted) in pods.iter().zip(&admitted).zip(&defaulted) {
        assert_eq!(volumes(admitted), volumes(converted), "the policy and convert differ on {}", pod.0);
        for list in ["containers", "initContainers"] {
            assert_eq!(admitted["spec"][list], converted["spec"][list]);
        }
    }
    admitted
}

/// The same for rows of a pod and the mode that its one volume should get, which is "" if it should be left alone.
#[track_caller]
fn assert_modes(ns: &Namespace, label: &str, rows: &[(PodSpec, &str)]) {
    let pods: Vec<_> = rows.iter().map(|(pod, _)| pod.clone()).collect();
    for (admitted, (pod, mode)) in admit_and_convert(ns, label, &pods).iter().zip(rows) {
        let expected = Vec::from_iter((!mode.is_empty()).then(|| format!("db downward-source-0 {mode}")));
        assert_eq!(adopted(admitted), expected, "{}", pod.0);
    }
}

/// A RuntimeClass, without which the API server refuses a pod that names it.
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
fn the_volume_is_renamed_and_the_drivers_takes_its_name() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("shape", "live");
    let pod = admit(&ns, &web().with_spec(json!({"automountServiceAccountToken": true})));
    let [source, ours, token] = &volumes(&pod)[..] else { panic!("{pod}") };
    assert_eq!(*source, json!({"name": "downward-source-0", "secret": {"secretName": "db", "defaultMode": 0o644}}));
    let attributes = json!({"from": "downward-source-0", "refresh": "live"});
    let csi = json!({"driver": "downward.csi", "readOnly": true, "volumeAttributes": attributes});
    assert_eq!(*ours, json!({"name": "db", "csi": csi}));
    assert!(api::text(&token["name"]).starts_with("kube-api-access-") && token["projected"].is_object(), "{token}");
    assert_eq!(pod["spec"]["containers"][0]["volumeMounts"][0], json!({"name": "db", "mountPath": "/db"}));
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
        (mounted_again(json!({"mountPropagation": "Bidirectional"})), ""),
        (mounted_again(json!({"mountPropagation": "HostToContainer"})), "live"),
        (beside_a_secret(json!({"configMap": {"name": "a"}})), "live"),
        (beside_a_secret(json!({"serviceAccountToken": {"path": "t"}})), ""),
        (beside_a_secret(json!({"clusterTrustBundle": {"name": "a", "path": "t"}})), ""),
        (beside_a_secret(json!({"podCertificate": certificate})), ""),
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
    for pod in [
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
    assert_eq!(adopted(&once), ["db downward-source-0 live", "app downward-source-1 live"]);
    let again = web().with_spec(once["spec"].clone());
    assert_eq!(admit(&ns, &with_label(again.clone(), "never"))["spec"], once["spec"]);

    let one_more = admit(&ns, &again.any_volume("new", secret("new")));
    assert_eq!(adopted(&one_more)[2..], ["new downward-source-2 live"]);
}

fn with_many_volumes(count: usize) -> PodSpec {
    let items = ["a", "b", "c"].map(|key| json!({"key": key, "path": key}));
    let source = json!({"secret": {"secretName": "db", "items": items}});
    let pod = (1..count).fold(web(), |pod, index| pod.any_volume(&format!("v{index}"), source.clone()));
    pod.container("second").container("third")
}

#[test]
fn three_hundred_volumes_are_adopted() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("many", "live");
    let adopted = adopted(&admit_and_convert(&ns, "live", &[with_many_volumes(300)])[0]);
    assert_eq!((adopted.len(), &*adopted[299]), (300, "v299 downward-source-299 live"));
}

#[test]
fn a_pod_on_which_the_policy_fails_is_created_as_it_was() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("fault", "live");
    let beside = |number: &str| web().any_volume(&format!("downward-source-{number}"), json!({"emptyDir": {}}));
    assert_modes(&ns, "live", &[(beside(&i64::MAX.to_string()), ""), (beside(&"9".repeat(30)), "")]);
    // This costs more than the API server allows one expression.
    assert_eq!(volumes(&admit(&ns, &with_many_volumes(1000))).len(), 1000);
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
    // Not zero, because a controller of an earlier test may still make a pod.
    assert!(runs_for(&web()) < PODS);
}
