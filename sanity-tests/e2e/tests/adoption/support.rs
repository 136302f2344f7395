//! Helpers that the tests of adoption share.

pub use sanity_tests::adoption::*;
use sanity_tests::*;

/// A pod that a namespace's label can adopt, once it has a controller. It mounts the Secret `db` at `/db`.
pub fn ordinary(name: &str) -> PodSpec {
    PodSpec::new(name).with_spec(json!({"hostNetwork": false})).any_volume("db", secret("db"))
}

/// A pod that mounts the Secret `db` at `/db`, and has the adoption label itself. It needs no controller, and uses the
/// host's network, which makes it cheaper to run.
pub fn labelled(name: &str, mode: &str) -> PodSpec {
    with_label(PodSpec::new(name).any_volume("db", secret("db")), mode)
}

pub fn with_metadata(mut pod: PodSpec, metadata: Value) -> PodSpec {
    merge(&mut pod.0["metadata"], metadata);
    pod
}

pub fn with_label(pod: PodSpec, value: &str) -> PodSpec {
    with_metadata(pod, json!({"labels": {LABEL: value}}))
}

/// The pod as a ReplicaSet would make it. Its owner does not exist, so it is only for a dry run.
pub fn controlled(pod: PodSpec) -> PodSpec {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
    with_metadata(pod, json!({"ownerReferences": [owner]}))
}

/// A namespace that has the Secret `db`, with `key: v1`, and no Role.
pub fn namespace(prefix: &str) -> Namespace {
    let ns = Namespace::new(prefix);
    ns.put(SECRET, "db", &[("key", "v1")]);
    ns
}

/// Creates a namespace with the Secret `db` and the adoption label, and waits until the policy acts on the label.
pub fn labelled_namespace(prefix: &str, value: &str) -> Namespace {
    let ns = namespace(prefix);
    label_namespace(&ns, value);
    wait_for_policy(&ns, true);
    ns
}

/// Waits until the policy does, or does not, adopt the pods of a labelled namespace.
pub fn wait_for_policy(ns: &Namespace, adopts: bool) {
    eventually_eq("the policy is as expected", adopts, || !adopted(&admit(ns, &controlled(ordinary("a")))).is_empty());
}

/// The output of `downward-csi convert`.
#[track_caller]
pub fn convert(flags: &[&str], manifests: &str) -> String {
    node::try_run(&[&[Rig::binary().to_str().unwrap(), "convert"], flags].concat(), manifests).unwrap()
}

/// The output of kubectl in a namespace, which must succeed.
#[track_caller]
pub fn kubectl(namespace: &str, arguments: &[&str], input: &str) -> String {
    node::try_run(&[&["kubectl", "--namespace", namespace], arguments].concat(), input).unwrap()
}

/// The one pod of a workload, once its container runs.
#[track_caller]
pub fn pod_of(ns: &Namespace, workload: &str) -> Pod {
    let only = || Some(ns.pods(&format!("app={workload}"))).filter(|pods| pods.len() == 1)?.pop();
    let pod = eventually("the workload has one pod", only);
    pod.main();
    pod
}
