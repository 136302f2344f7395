use crate::{check, pod_with};

/// Asserts that the run passes with one warning that contains these words, or with no warning if they are empty.
#[track_caller]
fn assert_warning(edits: &[(&str, &str)], words: &str) {
    let outcome = check(&[], pod_with(edits));
    let expected = usize::from(!words.is_empty());
    let warned = outcome.err.matches("warning: ").count() == expected && outcome.err.contains(words);
    assert!(outcome.code == 0 && warned, "{edits:?}: {outcome:?}");
}

#[test]
fn it_warns_of_a_file_that_the_user_cannot_read() {
    let rows = [
        (
            "mode: '0440'",
            "runAsUser: 1000",
            "",
            r#"user 1000, and will not be able to read "secrets/db/*" (mode 0440, owner 0:0)"#,
        ),
        ("mode: '0440'", "runAsUser: 1000, fsGroup: 5", "", ""),
        ("mode: '0440', gid: '5'", "runAsUser: 1000, supplementalGroups: [4, 5]", "", ""),
        ("mode: '0440', gid: '5'", "runAsUser: 1000, runAsGroup: 4", "runAsGroup: 5", ""),
        ("mode: '0604'", "runAsUser: 1000, fsGroup: 5", "", "owner 0:5"),
        ("mode: '0400'", "runAsUser: 1", "runAsUser: 2", ""),
        ("mode: '0400', uid: '1'", "runAsUser: 1", "runAsUser: 2", "runs as user 2"),
        ("mode: '0400'", "runAsNonRoot: true, fsGroup: 5", "", "a user other than root"),
        ("mode: '0400', uid: '1'", "runAsNonRoot: true", "", ""),
        ("mode: '0400'", "", "", ""),
        ("mode: '0400', uid: '1'", "runAsUser: 0", "", ""),
        ("mode: '0400', uid: '1'", "runAsUser: 0", "capabilities: {drop: [ALL]}", "runs as user 0"),
    ];
    for (attributes, pod, container, words) in rows {
        let edits = [
            ("secrets: db, tls?", &*format!("{{secrets: db, {attributes}}}")),
            ("containers:", &format!("securityContext: {{{pod}}}\n  containers:")),
            ("volumeMounts:", &format!("securityContext: {{{container}}}\n      volumeMounts:")),
        ];
        assert_warning(&edits, words);
    }
}

#[test]
fn containers_with_different_users_leave_a_private_file_to_root() {
    let files = "files: '[{path: ., secret: db, mode: 0400}, {path: public, content: x}]'";
    for (mount, words) in [("", "\"init\" runs as user 2"), ("subPath: key", "\"*\""), ("subPath: public", "")] {
        let init = format!(
            "initContainers: [{{name: init, securityContext: {{runAsUser: 2}}, \
             volumeMounts: [{{name: v, mountPath: /v, {mount}}}]}}]\n  containers:"
        );
        assert_warning(&[("containers:", &init), ("secrets: db, tls?", files)], words);
    }
}

#[test]
fn it_warns_of_mounts_that_cannot_work() {
    let at = "mountPath: /v";
    let nested =
        "mountPath: /v\n        - {name: cache, mountPath: /v/cache}\n        - {name: x, mountPath: /v/cache/x}";
    assert_warning(&[(at, "mountPath: /v\n          subPath: ./secrets/db/key")], "");
    assert_warning(&[(at, "mountPath: /v\n          subPath: key")], "the subPath \"key\"");
    assert_warning(&[(at, nested)], "");
    assert_warning(&[(at, nested), ("secrets: db, tls?", "files: '[{path: cache, directory: true}]'")], "");
    assert_warning(&[("name: v", "name: other")], "no container mounts it");
    assert_warning(&[("secrets:", "csi.storage.k8s.io/pod.name:")], "is set by kubelet");
}

#[test]
fn it_names_an_annotation_about_reloading_that_cannot_work() {
    let annotated = |annotation: &str| format!("metadata:\n  annotations: {{{annotation}}}");
    let live = ("secrets: db", "refresh: live\n          secrets: db");
    for (annotation, words) in [
        ("signal.downward.csi/main: hup", ""),
        ("downward.csi/reloads: '*'", ""),
        ("downward.csi/reloads: 'main, mian'", r#"lists "mian", which is not a container"#),
    ] {
        assert_warning(&[("metadata:", &annotated(annotation)), live], words);
    }
    assert_warning(&[("metadata:", &annotated("signal.downward.csi/main: HUP"))], "has no effect unless");
    for (annotation, words) in [
        ("signal.downward.csi/mian: HUP", r#"mian" does not name a container"#),
        ("signal.downward.csi/main: KILL", "has an unsupported signal"),
        ("downward.csi/reloads: [main]", "put it in quotes"),
    ] {
        let outcome = check(&[], pod_with(&[("metadata:", &annotated(annotation)), live]));
        assert!(outcome.code == 1 && outcome.err.contains(words), "{outcome:?}");
    }
}
