//! Helpers that turn adoption on, and that read how the admission policy has changed a pod.

use serde_json::{Value, json};

use super::namespace::Namespace;
use super::pod_spec::PodSpec;
use crate::cluster::api;

pub const LABEL: &str = "downward.csi/adopt";
pub const EXCLUDES: &str = "backup.velero.io/backup-volumes-excludes";

/// The source of a built-in `secret` volume.
pub fn secret(name: &str) -> Value {
    json!({"secret": {"secretName": name}})
}

/// The sorted names of the volumes that the pod's annotation excludes from Velero's backups.
pub fn excluded_from_backups(pod: &Value) -> Vec<String> {
    let listed = pod["metadata"]["annotations"][EXCLUDES].as_str().into_iter().flat_map(|names| names.split(','));
    let mut names: Vec<_> = listed.map(str::to_owned).collect();
    names.sort();
    names
}

/// Sets the namespace's label `downward.csi/adopt`. The policy acts on the label a moment later.
pub fn label_namespace(ns: &Namespace, value: &str) {
    api::patch(&format!("/api/v1/namespaces/{}", ns.name), &json!({"metadata": {"labels": {LABEL: value}}}));
}

/// Creates the pod as a dry run, and returns it as the API server would store it.
#[track_caller]
pub fn admit(ns: &Namespace, pod: &PodSpec) -> Value {
    api::create(&ns.path("v1", "pods?dryRun=All"), &pod.0)
}

pub fn volumes(pod: &Value) -> Vec<Value> {
    pod["spec"]["volumes"].as_array().cloned().unwrap_or_default()
}

/// Each volume of the pod that has `from`, as "NAME SOURCE MODE".
pub fn adopted(pod: &Value) -> Vec<String> {
    let describe = |volume: &Value| {
        let attributes = &volume["csi"]["volumeAttributes"];
        Some([volume["name"].as_str()?, attributes["from"].as_str()?, attributes["refresh"].as_str()?].join(" "))
    };
    volumes(pod).iter().filter_map(describe).collect()
}
