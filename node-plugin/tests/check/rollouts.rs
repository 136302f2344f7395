//! The label and the annotations that configure rollouts.

use crate::check;

/// A Deployment with these lines in its own metadata, and in that of its template.
pub fn deployment(own: &str, of_pods: &str) -> String {
    let template = format!("{{metadata: {{{of_pods}}}, spec: {{containers: [{{name: c}}]}}}}");
    format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web, {own}}}, spec: {{template: {template}}}}}")
}

/// An object of the core group with these lines in its metadata.
pub fn object(kind: &str, metadata: &str) -> String {
    format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: db, {metadata}}}}}")
}

/// The warnings about a manifest that has no error.
#[track_caller]
pub fn warnings(manifest: &str) -> Vec<String> {
    let outcome = check(&[], manifest);
    assert_eq!(outcome.code, 0, "{manifest}: {outcome:?}");
    outcome.err.lines().filter(|line| line.starts_with("warning: ")).map(str::to_owned).collect()
}

#[track_caller]
pub fn assert_one_warning(manifest: &str, words: &str) {
    let warnings = warnings(manifest);
    assert!(warnings.len() == 1 && warnings[0].contains(words), "{manifest}: {warnings:#?}");
}

#[test]
fn a_bad_value_is_an_error_that_says_what_to_write() {
    for (metadata, fix) in [
        ("labels: {downward.csi/on-change: restart}", "use roll, report or none"),
        ("labels: {downward.csi/on-change: true}", "put it in quotes"),
        ("annotations: {downward.csi/ignore: 'flags'}", "secret/db, configmap/flags"),
        ("annotations: {downward.csi/min-interval: 1d}", "such as 30s, 30m"),
        ("annotations: {downward.csi/min-interval: 30}", "put it in quotes"),
        ("labels: {downward.csi/on-change: nnoe}", r#"did you mean "none"?"#),
        ("labels: {downward.csi/on-change: rollout}", r#"did you mean "roll"?"#),
        ("labels: {downward.csi/on-change: 'off'}", "is not valid: use roll"),
        ("annotations: {downward.csi/ignore: 'cm/a, secrte/*'}", r#"did you mean "secret/*"?"#),
        ("annotations: {downward.csi/after: statefullset/db}", r#"did you mean "statefulset/db"?"#),
        ("annotations: {downward.csi/replace-by: evict}", r#"did you mean "eviction"?"#),
        ("annotations: {downward.csi/replace-by: delete}", "is not valid: the only value is eviction"),
    ] {
        for manifest in [deployment("", metadata), deployment(metadata, "")] {
            let outcome = check(&[], &manifest);
            assert!(outcome.code == 1 && outcome.err.contains(fix), "{manifest}: {outcome:?}");
        }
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

#[test]
fn a_workloads_own_metadata_takes_every_setting_but_roll() {
    let annotations = "annotations: {downward.csi/ignore: 'configmap/*', downward.csi/min-interval: 5m, \
                       downward.csi/after: sts/db, downward.csi/replace-by: eviction}";
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let workload = |value| {
            deployment(&format!("labels: {{downward.csi/on-change: {value}}}, {annotations}"), "")
                .replace("Deployment", kind)
        };
        assert_eq!([warnings(&workload("none")), warnings(&workload("report"))], [[""; 0]; 2]);
        assert_one_warning(&workload("Roll"), "a node does not see workloads");
    }
}

#[test]
fn the_own_metadata_of_other_kinds_takes_no_setting() {
    let workload = deployment("labels: {downward.csi/on-change: none}", "");
    for kind in ["batch/v1, kind: Job", "argoproj.io/v1alpha1, kind: Rollout"] {
        assert_one_warning(&workload.replace("apps/v1, kind: Deployment", kind), "move it to the pod template's");
    }
    let copied = "ownerReferences: [{kind: Deployment, name: web}], annotations: {downward.csi/ignore: 'cm/*'}";
    assert_eq!(warnings(&deployment(copied, "").replacen("Deployment", "ReplicaSet", 1)), [""; 0]);
}

#[test]
fn a_secret_or_config_map_takes_only_the_label_none() {
    for kind in ["Secret", "ConfigMap"] {
        let labelled = |value| object(kind, &format!("labels: {{downward.csi/on-change: {value}}}"));
        assert_eq!(warnings(&labelled("none")), [""; 0]);
        for value in ["roll", "report", "nnoe"] {
            assert_one_warning(&labelled(value), "the only value here is none");
        }
    }
}

#[test]
fn a_misspelt_key_draws_a_warning_that_names_the_nearest() {
    for (typed, meant) in [
        ("downward.csi/onchange", "downward.csi/on-change"),
        ("downward.csi/On-Change", "downward.csi/on-change"),
        ("downward-csi/ignore", "downward.csi/ignore"),
        ("downward.csi/ignored", "downward.csi/ignore"),
        ("downward.csi/interval", "downward.csi/min-interval"),
        ("downward.csi/replace", "downward.csi/replace-by"),
        ("downward.csi/reload", "downward.csi/reloads"),
        ("downward.csi/adpot", "downward.csi/adopt"),
        ("signals.downward.csi/c", "signal.downward.csi/c"),
    ] {
        assert_one_warning(
            &deployment("", &format!("annotations: {{{typed}: x}}")),
            &format!("did you mean {meant:?}?"),
        );
    }
    assert_one_warning(&object("Secret", "labels: {downward.csi/on_change: none}"), "downward.csi/on-change");
    let others = "annotations: {downward.csi/rolled-for: secret/db@4, example.com/on-change: x, ignore: x}";
    assert_eq!(warnings(&deployment("", others)), [""; 0]);
    assert!(!check(&[], include_str!("../../../deploy/install-rollouts.yaml")).err.contains("unknown setting"));
}
