use serde_json::{Value, json};

use crate::{POD, check, clean, pod_with};

fn objects(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

fn rule(resource: &str, names: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "resourceNames": names, "verbs": ["get", "list", "watch"]})
}

#[test]
fn the_role_names_every_object_of_every_volume_and_nothing_else() {
    let second = "  volumes:
    - name: w
      csi:
        driver: downward.csi
        readOnly: true
        volumeAttributes:
          files: |
            - {path: a, content: '${configMap:123/k:-x}${secret:db/k}${label:zone}'}
            - {path: b, configMap: 'no', optional: true}";
    let mount = "mountPath: /v\n        - {name: w, mountPath: /w}";
    let pod =
        pod_with(&[("  volumes:", second), ("mountPath: /v", mount), ("name: web", "name: web\n  namespace: shop")]);
    let (version, metadata) =
        ("rbac.authorization.k8s.io/v1", json!({"name": "downward-csi-pod-web", "namespace": "shop"}));
    let rules = [rule("secrets", &["db", "tls"]), rule("configmaps", &["123", "no"])];
    let expected = [
        json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "downward-csi-pod-web"},
            "subjects": [{"kind": "ServiceAccount", "name": "app", "namespace": "shop"}],
        }),
    ];
    assert_eq!(objects(&clean(&["--rbac", "-n", "unused"], pod)), expected);
}

#[test]
fn names_that_yaml_1_1_reads_as_other_types_are_quoted() {
    for name in ["123", "no", "y", "n", "on", "null", "true", "1e3", "1.5", "0o7", "017", "0x1f", "0b1", "2024-01-01"] {
        let quoted = format!("{name:?}");
        let pod = pod_with(&[("db, tls?", &quoted), ("Name: app", &format!("Name: {quoted}"))]);
        // A namespace cannot hold a dot.
        let namespace = if name.contains('.') { "1" } else { name };
        let out = clean(&["--rbac", "-n", namespace], pod);
        let count = |line: String| out.lines().filter(|found| found.trim() == line).count();
        assert_eq!(count(format!("- {quoted}")), 1, "the Secret in {out}");
        assert_eq!(count(format!("name: {quoted}")), 1, "the account in {out}");
        assert_eq!(count(format!("namespace: {namespace:?}")), 3, "the namespace in {out}");
    }
}

#[test]
fn the_output_of_two_runs_can_be_joined() {
    let joined = clean(&["--rbac", "-n", "a"], POD) + &clean(&["--rbac", "-n", "b"], POD);
    let namespaces: Vec<_> = objects(&joined).iter().map(|object| object["metadata"]["namespace"].clone()).collect();
    assert_eq!(namespaces, ["a", "a", "b", "b"]);
}

#[test]
fn no_account_gets_anothers_objects() {
    let other = pod_with(&[("serviceAccountName: app", "serviceAccount: other"), ("db, tls?", "own")]);
    let out = clean(&["--rbac"], format!("{POD}---\n{other}---\n{POD}"));
    let [role, binding, other_role, other_binding] = &objects(&out)[..] else { panic!("{out}") };
    assert_eq!(
        (&role["rules"], &binding["subjects"][0]["name"]),
        (&json!([rule("secrets", &["db", "tls"])]), &json!("app"))
    );
    assert_eq!(other_role["rules"], json!([rule("secrets", &["own"])]));
    assert_eq!(other_binding["subjects"], json!([{"kind": "ServiceAccount", "name": "other"}]));
    assert_eq!(other_binding["roleRef"]["name"], other_role["metadata"]["name"]);
    assert_ne!(role["metadata"], other_role["metadata"]);
}

#[test]
fn it_warns_of_the_default_account() {
    for account in ["hostname: a", "serviceAccountName: default", "serviceAccountName: ''"] {
        let outcome = check(&["--rbac"], pod_with(&[("serviceAccountName: app", account)]));
        assert!(outcome.code == 0 && outcome.err.contains("the service account is \"default\""), "{outcome:?}");
        assert_eq!(objects(&outcome.out)[1]["subjects"][0]["name"], "default");
    }
}

#[test]
fn a_volume_that_names_no_object_is_granted_nothing() {
    let pod = pod_with(&[("secrets: db, tls?", "owners: chain"), ("serviceAccountName: app", "hostname: a")]);
    let out = clean(&["--rbac"], pod);
    assert!(matches!(&objects(&out)[..], [role] if role["rules"] == json!([])), "{out}");
}

#[test]
fn an_error_leaves_nothing_to_apply() {
    let outcome = check(&["--rbac"], format!("{POD}---\n{}", pod_with(&[("db,", "DB,")])));
    assert_eq!((outcome.code, &*outcome.out), (1, ""));
}
