//! What is not converted, and what `convert` says about it.

use crate::{DEPLOYMENT, clean, convert, deployment_with, documents};

const ACCOUNT: &str = "serviceAccountName: app";
const MOUNT: &str = "mountPath: /tls";
const SECRET: &str = "secret:\n            secretName: web-tls\n            defaultMode: 0440";
const BARE_POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {
    containers: [{name: main, volumeMounts: [{name: tls, mountPath: /tls}]}], volumes: [{name: tls, secret: {}}]}}";

#[track_caller]
fn assert_left_alone(arguments: &[&str], input: &str, reason: &str) {
    let outcome = convert(arguments, input);
    assert_eq!((outcome.code, documents(&outcome.out)), (0, documents(input)), "{reason}");
    let warning = outcome.err.lines().next().unwrap();
    assert!(
        warning.starts_with("warning: <stdin>:") && warning.contains("web, volume \"tls\": left alone: "),
        "{warning}"
    );
    assert!(warning.contains(reason), "{reason}: {warning}");
}

#[test]
fn each_exclusion_is_explained() {
    let claim = "spec:\n  volumeClaimTemplates: [{metadata: {name: tls}}]";
    for (from, to, reason) in [
        ("app: web", "downward.csi/adopt: None", "the label downward.csi/adopt is none"),
        ("app: web", "app: web\n      annotations: {adopt.downward.csi/tls: none}", "adopt.downward.csi/tls is none"),
        ("app: web", "app: web\n      annotations: {kubernetes.io/config.mirror: a}", "static pod"),
        ("name: web", "name: web\n  namespace: downward-csi", "the driver's own namespace"),
        (ACCOUNT, "os: {name: windows}", "Windows"),
        (ACCOUNT, "nodeSelector: {kubernetes.io/os: windows}", "Windows"),
        (MOUNT, "subPathExpr: $(NAME)", "subPathExpr"),
        (MOUNT, "mountPropagation: Bidirectional", "Bidirectional"),
        ("- name: tls", "- name: other", "no container"),
        (SECRET, "projected: {sources: [{secret: {name: a}}, {serviceAccountToken: {}}]}", "serviceAccountToken"),
        (SECRET, "projected: {sources: [{clusterTrustBundle: {}}]}", "clusterTrustBundle"),
        (SECRET, "projected: {sources: [{podCertificate: {}}]}", "podCertificate"),
        (SECRET, "projected: {defaultUser: 1}", "\"defaultUser\""),
        (SECRET, "secret: {defaultUser: 1}", "\"defaultUser\""),
        (SECRET, "projected: {sources: [{configMap: {items: [{key: a, path: a, user: 1}]}}]}", "\"user\""),
        ("spec:", claim, "volumeClaimTemplate"),
        ("volumes:", "volumes:\n        - name: downward-9223372036854775807", "too high"),
    ] {
        assert_left_alone(&[], &deployment_with(&[(from, to)]), reason);
    }
    assert_left_alone(&["--refresh", "none"], DEPLOYMENT, "--refresh is none");
}

#[test]
fn some_pods_need_their_own_label() {
    for (input, reason) in [
        (deployment_with(&[(ACCOUNT, "hostNetwork: yes")]), "hostNetwork"),
        (deployment_with(&[(ACCOUNT, "runtimeClassName: kata")]), "runtimeClassName"),
        (BARE_POD.to_owned(), "no controller: to adopt its volumes anyway, give the pod the label downward.csi/adopt"),
    ] {
        assert_left_alone(&[], &input, reason);
        assert!(clean(&[], input.replace("app: web", "downward.csi/adopt: never")).contains("refresh: never"));
    }
    let owned = |owner: &str| {
        BARE_POD.replace("labels:", &format!("ownerReferences: [{{{owner}, controller: true}}], labels:"))
    };
    assert_left_alone(
        &[],
        &owned("apiVersion: postgresql.cnpg.io/v1, kind: Cluster"),
        "the operator of the pod's Cluster",
    );
    assert!(clean(&[], owned("apiVersion: apps/v1, kind: ReplicaSet")).contains("refresh: live"));
}

#[test]
fn fields_that_are_null_or_false_exclude_nothing() {
    let input = deployment_with(&[
        (ACCOUNT, "hostNetwork: no\n      runtimeClassName: ''\n      os: {name: linux}"),
        (MOUNT, "subPathExpr: ''\n              mountPropagation: HostToContainer"),
        (SECRET, "emptyDir:\n          secret: {items: null, defaultUser: ~}"),
    ]);
    assert!(clean(&[], input).contains("refresh: live"));
}
