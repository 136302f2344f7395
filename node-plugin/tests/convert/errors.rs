//! For bad input, `convert` prints the cause and the fix, and no output that `kubectl apply` could act on.

use crate::{DEPLOYMENT, clean, convert, deployment_with};

#[test]
fn bad_input_is_refused_with_the_cause_and_the_fix() {
    let annotation = "app: web\n      annotations: {adopt.downward.csi/tls: ''}";
    for (input, expected) in [
        (
            deployment_with(&[("app: web", "downward.csi/adopt: true")]),
            "9: Deployment web: downward.csi/adopt=\"true\" is not valid: use live, onRestart, never or none",
        ),
        (deployment_with(&[("app: web", annotation)]), "adopt.downward.csi/tls=\"\" is not valid: use live,"),
        (deployment_with(&[("kind: Deployment\n", "")]), "there is no kind"),
        (deployment_with(&[("template:", "templates:")]), "move them to spec.template.spec.volumes"),
        (deployment_with(&[("web-tls", "{{ .Values.name }}")]), "render the template first"),
        (format!("{DEPLOYMENT}---\nRelease has been upgraded"), "23: this is text, not a Kubernetes object"),
        ("a: &a {k: 1}\nb:\n  k: 2\n  <<: *a\n".to_owned(), "4: << repeats the key \"k\""),
        ("a: &a {k: 1}\nb: &b {<<: *a}\nc: {k: 2, <<: [{}, *b]}\n".to_owned(), "3: << repeats the key \"k\""),
    ] {
        let outcome = convert(&[], input);
        assert_eq!((outcome.code, &*outcome.out), (1, ""), "{expected}");
        assert!(outcome.err.contains("error: <stdin>:") && outcome.err.contains(expected), "{}", outcome.err);
    }
}

#[test]
fn a_key_below_a_merge_wins() {
    let out = clean(&[], format!("{DEPLOYMENT}---\na: &a {{k: 1, l: 1}}\nb: {{m: {{k: 3}}, <<: *a, k: 2}}\n"));
    assert!(out.ends_with("b:\n  m:\n    k: 3\n  k: 2\n  l: 1\n"), "{out}");
}

#[test]
fn a_file_that_cannot_be_read_withholds_the_others() {
    let outcome = convert(&["-", "no-such-file.yaml"], DEPLOYMENT);
    assert_eq!((outcome.code, &*outcome.out), (1, ""));
    assert!(outcome.err.starts_with("error: no-such-file.yaml: No such file"), "{}", outcome.err);
    assert!(convert(&[], b"a: caf\xe9\n").err.contains("line 1 is not UTF-8"));
}

#[test]
fn a_bad_mode_is_refused_with_the_list() {
    let outcome = convert(&["--refresh", "always"], DEPLOYMENT);
    assert_eq!((outcome.code, &*outcome.out), (2, ""));
    assert!(outcome.err.contains("use live, onRestart, never or none"), "{}", outcome.err);
}
