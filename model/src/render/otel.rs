//! Writes the value of `${otel}`, which follows OpenTelemetry's resource conventions.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::policy::{INSTANCE_TYPE, REGION, ZONE};
use crate::source::{Chain, Fact, Facts, Node, Pod};

/// The characters that are percent-encoded in a value: the format's separators, characters that some SDKs reject or
/// alter, and the single quote, which kubelet's env file cannot contain.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b',').add(b'=').add(b'%').add(b' ').add(b'"').add(b';').add(b'\\').add(b'+').add(b'\'');
/// The kinds of owner for which the conventions have keys.
const OWNER_KINDS: [&str; 7] =
    ["CronJob", "DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"];

/// Returns a value for `OTEL_RESOURCE_ATTRIBUTES`, sorted by key. Absent and empty attributes are omitted.
pub fn resource_attributes(pod: &Pod, namespace: &str, node: &Node, chain: &Chain, facts: &Facts) -> String {
    let fact = |fact| facts.get(&fact).map(String::as_str);
    let fixed = [
        ("cloud.availability_zone", node.label(ZONE)),
        ("cloud.region", node.label(REGION)),
        ("host.type", node.label(INSTANCE_TYPE)),
        ("k8s.cluster.name", fact(Fact::ClusterName)),
        ("k8s.cluster.uid", fact(Fact::ClusterUid)),
        ("k8s.namespace.name", Some(namespace)),
        ("k8s.node.name", Some(&node.name)),
        ("k8s.node.uid", Some(&node.version.uid)),
        ("k8s.pod.name", Some(&pod.name)),
        ("k8s.pod.uid", Some(&pod.version.uid)),
    ];
    let mut attributes: BTreeMap<_, _> =
        fixed.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    // If two owners have the same kind, the one nearer to the pod wins.
    for owner in chain.items.iter().rev().filter(|owner| OWNER_KINDS.contains(&&*owner.kind)) {
        let kind = owner.kind.to_ascii_lowercase();
        attributes.extend([(format!("k8s.{kind}.name"), &*owner.name), (format!("k8s.{kind}.uid"), &*owner.uid)]);
    }
    let present = attributes.iter().filter(|(_, value)| !value.is_empty());
    Vec::from_iter(present.map(|(key, value)| format!("{key}={}", utf8_percent_encode(value, ESCAPED)))).join(",")
}
