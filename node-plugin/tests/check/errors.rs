use crate::{POD, check, clean, pod_with};

#[test]
fn each_fault_is_an_error_that_names_its_cause() {
    let attribute = "secrets: db, tls?";
    let rows = [
        (
            attribute,
            "secret: db",
            r#"<stdin>:13: Pod web, volume "v": unknown attribute "secret": did you mean "secrets""#,
        ),
        (attribute, "mode: 0644", r#"the attribute "mode" is not a string: write "0644", in quotes"#),
        (attribute, "mode: \"420\"", "0644 read as decimal"),
        (attribute, "uid: 999", "is not a string"),
        (attribute, "secrets: no", "is not a string"),
        (attribute, "secrets: 1e3", "is not a string"),
        (attribute, "secrets: 0x1f", "is not a string"),
        (attribute, "secrets: [a, b]", "is not a string: put it in quotes"),
        (attribute, "files: [{path: a, content: b}]", "write \"files: |\""),
        (attribute, "secrets:", "has no value"),
        (attribute, "secrets: a\n          secrets: b", "given twice"),
        (attribute, "- secrets: a", "volumeAttributes is not a map"),
        (attribute, "topology: example.com/rack", "--extra-labels"),
        (attribute, "secrets: {{ .Values.name }}", "render the template first"),
        ("  secrets:", "secrets:", "csi has no field \"secrets\""),
        ("        readOnly: true\n", "", "readOnly: true"),
        ("readOnly: true", "readOnly: false", "readOnly: true"),
        ("readOnly: true", "readOnly: \"true\"", "without quotes"),
        ("readOnly: true", "readOnly: true\n        nodePublishSecretRef: {name: s}", "nodePublishSecretRef"),
        ("readOnly:", "readonly:", r#"no field "readonly": write "readOnly""#),
        ("csi:", "CSI:", "write \"csi\""),
        ("serviceAccountName", "serviceaccountname", "write \"serviceAccountName\""),
        ("kind:", "Kind:", "write \"kind\""),
        ("kind: Pod", "kind: pod", "write \"Pod\""),
        ("kind: Pod", "kind: Pods", "no such kind of workload"),
        ("name: web", "name: Web", "the name is not valid"),
        ("name: web", "name: web\n  namespace: a.b", "the namespace is not valid"),
        ("Name: app", "Name: my app", "the service account \"my app\" is not valid"),
        ("  containers:", "  securityContext: {runAsUser: '1'}\n  containers:", "is not a number"),
        ("kind: Pod", "kind:\u{a0}Pod", "no-break space"),
        ("apiVersion", "```yaml\napiVersion", "Markdown fence"),
        ("kind: Pod\n", "", "there is no kind"),
        ("name: web", "labels: {}", "no metadata.name"),
        ("downward.csi", "Downward.CSI", "write \"downward.csi\""),
        ("downward.csi", "downward-csi", "write \"downward.csi\""),
        ("volumes:", "Volumes:", "move them to spec.volumes"),
        ("kind: Pod", "kind: Deployment", "move them to spec.template.spec.volumes"),
        ("      csi:", "      secret:", "name it in volumes[].csi.driver"),
        ("      csi:", "      emptyDir: {}\n      csi:", "is not allowed beside csi"),
        ("- name: v\n      csi", "- name: My_Volume\n      csi", "needs a name"),
        ("  volumes:", "  volumes:\n    - {name: v, emptyDir: {}}", "another volume has this name"),
        ("  volumes:", "\tvolumes:", "indent with spaces"),
        ("apiVersion", "Release installed.\n---\napiVersion", "<stdin>:1: this is text"),
        (POD, "{kind: PersistentVolume, spec: {csi: {driver: downward.csi}}}", "only inline ephemeral volumes"),
    ];
    for (from, to, words) in rows {
        let outcome = check(&[], pod_with(&[(from, to)]));
        let errors: Vec<_> = outcome.err.lines().filter(|line| line.starts_with("error: <stdin>:")).collect();
        assert!(outcome.code == 1 && matches!(errors[..], [error] if error.contains(words)), "{to:?}: {outcome:?}");
    }
}

#[test]
fn strings_that_only_look_like_numbers_pass() {
    for name in ["1.2.3", "inf", "nan", "1a", "0x", "2024-01-01", "\"1\"", "!!str 1"] {
        clean(&[], pod_with(&[("db, tls?", name)]));
    }
}

#[test]
fn it_goes_on_after_an_error() {
    let bad = pod_with(&[
        ("web", "bad"),
        ("readOnly: true", "fsType: tmpfs"),
        ("secrets: db", "uid: 1\n          secrets: DB"),
    ]);
    let outcome = check(&["missing.yaml", "-", "deploy/examples/rack-aware.yaml"], format!("{bad}---\n{POD}"));
    assert_eq!((outcome.code, outcome.err.lines().count()), (1, 4), "{outcome:?}");
    assert!(outcome.err.starts_with("error: missing.yaml: No such file"), "{outcome:?}");
    assert!(outcome.out.contains("Pod web") && outcome.out.contains("locality") && !outcome.out.contains("bad"));
}

#[test]
fn flags_describe_the_cluster() {
    let rack = pod_with(&[("secrets: db, tls?", "topology: example.com/rack")]);
    assert!(clean(&["--extra-labels", "row,example.com/*"], &rack).contains("topology/labels/example.com/rack"));
    for (flag, least) in [("--max-objects", 2), ("--max-files", 2), ("--max-attribute-bytes", 15)] {
        clean(&[flag, &least.to_string()], POD);
        let outcome = check(&[flag, &(least - 1).to_string()], POD);
        assert!(outcome.code == 1 && outcome.err.contains(flag), "{outcome:?}");
    }
    let outcome = check(&["--extra-labels", "*"], "");
    assert!(outcome.code == 2 && outcome.err.contains("neither a label key"), "{outcome:?}");
}

#[test]
fn input_that_would_exhaust_memory_or_stack_is_refused() {
    let aliases = (1..=40).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let rows = [
        ("a0: &a0 x\n".to_owned() + &String::from_iter(aliases), "aliases stand for more than"),
        ("- ".repeat(1 << 20), "levels deep"),
        ("[".repeat(1 << 20), "bad YAML"),
    ];
    for (bomb, words) in rows {
        let outcome = check(&[], bomb);
        assert!(outcome.code == 1 && outcome.err.contains(words), "{outcome:?}");
    }
}
