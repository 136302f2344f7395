//! The label and the annotations that steer rollouts.

use crate::check;

/// A Deployment with these lines in its own metadata, and in that of its template.
fn deployment(own: &str, of_pods: &str) -> String {
    let template = format!("{{metadata: {{{of_pods}}}, spec: {{containers: [{{name: c}}]}}}}");
    format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web, {own}}}, spec: {{template: {template}}}}}")
}

#[test]
fn a_bad_value_is_an_error_that_says_what_to_write() {
    for (metadata, fix) in [
        ("labels: {downward.csi/on-change: restart}", "use roll, report or none"),
        ("labels: {downward.csi/on-change: true}", "put it in quotes"),
        ("annotations: {downward.csi/ignore: 'flags'}", "secret/db, configmap/flags"),
        ("annotations: {downward.csi/min-interval: 1d}", "such as 30s, 30m"),
        ("annotations: {downward.csi/min-interval: 30}", "put it in quotes"),
    ] {
        let outcome = check(&[], deployment("", metadata));
        assert!(outcome.code == 1 && outcome.err.contains(fix), "{metadata}: {outcome:?}");
    }
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {downward.csi/on-change: rol}}}";
    assert_eq!(check(&[], namespace).code, 1);
    assert!(!check(&[], namespace.replace("rol}", "Roll}")).err.contains("on-change"));
}

#[test]
fn a_setting_in_a_place_where_it_does_nothing_draws_a_warning() {
    let good = "labels: {downward.csi/on-change: roll}, annotations: {downward.csi/ignore: 'cm/a, secret/b'}";
    assert!(!check(&[], deployment("", good)).err.contains("warning"));
    for (own, of_pods, fix) in [
        (good, "", "move it to the pod template's metadata"),
        ("", "annotations: {downward.csi/on-change: roll}", "move it to the labels"),
    ] {
        let outcome = check(&[], deployment(own, of_pods));
        assert!(outcome.code == 0 && outcome.err.contains(fix), "{outcome:?}");
    }
}
