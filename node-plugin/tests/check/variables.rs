//! Variables, their annotations, and templates.

use super::*;

const ENVIRONMENT: &str = include_str!("../../../deploy/examples/environment.yaml");
const TEMPLATE: &str = include_str!("../../../deploy/examples/template.yaml");
const ANNOTATED: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata:
      annotations:
        env.downward.csi/ZONE: ${label:zone}
        env.downward.csi/PASSWORD: ${secret:db/password}
    spec:
      serviceAccountName: app
      containers:
        - name: main
";

/// The output of a run that says only which Kubernetes the variables need.
#[track_caller]
pub fn noted(arguments: &[&str], input: &str) -> String {
    let outcome = check(arguments, input);
    assert_eq!((outcome.code, &*outcome.err), (0, "note: variables need Kubernetes 1.35 or later\n"));
    outcome.out
}

#[track_caller]
fn assert_found(manifest: &str, code: i32, cases: &[(&str, &str, &str)]) {
    for (from, to, words) in cases {
        assert!(manifest.contains(from), "{from}");
        let outcome = check(&[], manifest.replacen(from, to, 1));
        assert!(outcome.code == code && outcome.err.contains(words), "{to}: {outcome:?}");
    }
}

#[test]
fn annotations_are_listed_and_get_their_role() {
    let expected = "<stdin>:8: Deployment web, annotations env.downward.csi/*, refresh: onRestart
  0644  0:0  ..meta/snapshot.json
  variable PASSWORD
  variable ZONE
";
    assert_eq!(noted(&[], ANNOTATED), expected);
    assert!(noted(&["--rbac"], ANNOTATED).contains("resourceNames:\n  - db\n"));
}

#[test]
fn a_bad_annotation_is_an_error() {
    let cases = [
        ("${label:zone}", "${zone}", "env (\"ZONE\"): \"${zone}\""),
        ("${label:zone}", "${label:example.com/rack}", "is not allowed"),
        ("${label:zone}", "${volume:tls/key}", "the pod has no volume \"tls\""),
        ("${label:zone}", "8080", "is not a string"),
        ("${label:zone}", "", "has no value"),
        ("{name: web}", "{}", "there is no metadata.name"),
        ("/ZONE", "/_ZONE", "a key that Kubernetes refuses"),
        ("serviceAccountName: app", "os: {name: windows}", "does not run on Windows"),
    ];
    assert_found(ANNOTATED, 1, &cases);
    let misplaced = ("{name: web}", "{name: web, annotations: {env.downward.csi/A: b}}", "the pod template's metadata");
    assert_found(ANNOTATED, 0, &[misplaced]);
}

#[test]
fn both_volumes_must_be_mounted_and_the_empty_dir_safe() {
    let cases = [
        ("{medium: Memory}", "{}", "medium: Memory"),
        ("env, readOnly: true", "env", "readOnly: true"),
        ("{name: variables, mountPath", "{name: context, mountPath", "\"variables\" is mounted by no container"),
        ("{name: context, mountPath", "{name: variables, mountPath", "no container mounts it"),
        ("envVolume: variables", "envVolume: other", "is not an emptyDir"),
        ("env: |", "env:", "write \"env: |\""),
    ];
    assert_found(ENVIRONMENT, 1, &cases);
}

#[test]
fn a_file_key_ref_that_nothing_provides_is_a_warning() {
    let cases = [
        ("key: ZONE", "key: ZONES", "the key \"ZONES\", which no volume provides"),
        ("path: env", "path: .env", "set path to env"),
        ("volumeName: variables", "volumeName: other", "which nothing writes to"),
    ];
    assert_found(ENVIRONMENT, 0, &cases);
    let own = "env: [{name: A, valueFrom: {fileKeyRef: {volumeName: w, path: a, key: A}}}]
      volumeMounts:
        - {name: w, mountPath: /w}";
    clean(&[], pod_with(&[("volumeMounts:", own)]));
}

#[test]
fn a_template_in_the_input_is_checked_against_its_uses() {
    let cases = [
        ("shop-db/password, pod", "shop-db/password", "line 8 of its template: \"pod\" is not in the entry's uses"),
        ("${label:zone}", "${label:example.com/rack}", "line 6 of its template: the label"),
    ];
    assert_found(TEMPLATE, 1, &cases);
    let through_a_volume = TEMPLATE
        .replace("${configMap:shop/application.yml}", "${volume:text/application.yml}")
        .replace("  volumes:\n", "  volumes:\n    - {name: text, configMap: {name: shop}}\n");
    assert_found(&through_a_volume, 1, &cases);
}
