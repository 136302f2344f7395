//! `--rbac`, and `check` on what `convert` writes.

use serde_json::json;

use crate::{DEPLOYMENT, clean, convert, deployment_with, documents, run};

#[test]
fn it_adds_the_roles_that_check_would_print() {
    let converted = clean(&[], DEPLOYMENT);
    let roles = run(&["check", "--rbac", "-n", "shop"], &converted);
    assert_eq!(roles.code, 0, "{}", roles.err);
    let out = clean(&["--rbac", "-n", "shop"], DEPLOYMENT);
    assert_eq!(out, converted + &roles.out);

    let [_, role, binding] = &documents(&out)[..] else { panic!("{out}") };
    assert_eq!(role["rules"][0]["resourceNames"], json!(["web-tls"]));
    assert_eq!(binding["subjects"], json!([{"kind": "ServiceAccount", "name": "app", "namespace": "shop"}]));
}

#[test]
fn a_volume_that_names_no_object_gets_no_role() {
    let secret = "secret:\n            secretName: web-tls";
    let input = deployment_with(&[(
        secret,
        "downwardAPI:\n            items: [{path: a, fieldRef: {fieldPath: metadata.name}}]",
    )]);
    assert_eq!(clean(&["--rbac"], &input), clean(&[], &input));
}

#[test]
fn it_warns_of_the_default_account_unless_it_is_told_of_another() {
    let input = deployment_with(&[("serviceAccountName: app", "hostname: web")]);
    let told = documents(&clean(&["--rbac", "--service-account", "operand"], &input));
    assert_eq!(told[2]["subjects"][0]["name"], "operand");

    let outcome = convert(&["--rbac"], input);
    assert_eq!((outcome.code, documents(&outcome.out).len()), (0, 3));
    assert!(outcome.err.contains("the service account is \"default\""), "{}", outcome.err);
}
