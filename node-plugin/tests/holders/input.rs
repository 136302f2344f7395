//! Command lines and kubeconfigs, good and bad.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::Outcome;
use crate::server::{Server, VALUE};

#[test]
fn the_table_and_the_json_have_these_forms() {
    let server = Server::start(|_| None);
    let out = "WORKLOAD  POD  CONTAINER  THROUGH  STATE\npod/web   web  main       env      unknown\n".to_owned();
    let cause = "cannot ask the driver on web: it has no pod in the namespace \"downward-csi\". If it is installed in \
                 another, pass --driver-namespace";
    assert_eq!(server.run("holders secret/db"), Outcome { code: 1, out, err: format!("pod web: {cause}\n") });
    let object = json!({"kind": "Secret", "namespace": "shop", "name": "db", "uid": "s1", "resourceVersion": "1"});
    let holder = json!({
        "namespace": "shop", "object": "secret/db", "workload": "pod/web", "pod": "web", "podUid": "web",
        "terminating": false, "node": "web", "container": "main", "through": "env", "state": "unknown", "cause": cause,
    });
    let document = json!({"version": 1, "object": object, "objects": [object], "holders": [holder], "current": 0});
    for line in ["holders secret/db -o json", "holders -ojson secret/db", "holders secret/db --output=JSON"] {
        assert_eq!(server.run(line).json(), document);
    }
}

#[test]
fn every_way_to_type_the_question_gives_the_same_answer() {
    let server = Server::start(|_| None);
    let expected = server.run("holders secret/db");
    assert_eq!(expected.code, 1);
    for line in [
        "holders Secrets db",
        "holders secret -n shop db --context bare",
        "holders --namespace=shop --context=bare secret/db",
        "holders secret/db --namespace= --context=",
        "holders secret/db -n other -n shop",
        "-n shop --context bare holders secret/db",
        "--context=bare -nshop --kubeconfig .kube/config holders secret/db",
    ] {
        assert_eq!(server.run(line), expected, "{line}");
    }
    let list = format!("absent::{}", server.kubeconfig().display());
    assert_eq!(Outcome::of(server.command("holders secret/db").env("HOME", "/none").env("KUBECONFIG", list)), expected);
}

#[test]
fn bad_input_is_refused_with_the_fix() {
    let server = Server::start(|_| None);
    for (line, words) in [
        ("holders db", "as in secret/db"),
        ("restart deployment/api", "neither secret nor configmap"),
        ("holders secret/DB", "lower-case"),
        ("holders secret/bd", "there is no secret/bd in the namespace \"shop\""),
        ("holders secret/db -n a/b", "no namespace can be called"),
        ("holders secret/db --context prod", "pass --context with one of [\"shop\", \"bare\"]"),
        ("holders secret/db --kubeconfig absent", "cannot read the kubeconfig absent"),
        ("holders secret/db --timeout 5s", "--wait"),
        ("restart secret/db --timeout soon", "such as 30s"),
        ("holders secret/db secret/bd", "there is no secret/bd"),
        ("restart", "KIND/NAME"),
        ("restart secret/db --parallel 0", "--parallel"),
        ("volumes -n absent", "there is no namespace"),
        ("holders secret/db -o yaml", "table, json"),
    ] {
        server.run(line).assert_not_asked(words);
    }
    Outcome::of(server.command("holders secret/db").env("HOME", "/none")).assert_not_asked("set KUBECONFIG");
}

#[test]
fn no_error_about_a_kubeconfig_quotes_a_credential() {
    let server = Server::start(|_| None);
    let usual = std::fs::read_to_string(server.kubeconfig()).unwrap();
    let login = |script: String| {
        let exec =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": ["-c", script]});
        usual.replace(r#""user":{}"#, &format!(r#""user":{}"#, json!({"exec": exec})))
    };
    for (config, words) in [
        (format!("users: {{token: {VALUE}"), "not a valid kubeconfig"),
        (login(format!("echo {VALUE}; exit 1")), "login command failed"),
        (login(format!("echo '[{VALUE}'")), "login command failed"),
    ] {
        std::fs::write(server.kubeconfig(), config).unwrap();
        let outcome = server.run("holders secret/db");
        outcome.assert_not_asked(words);
        assert!(!outcome.err.contains(VALUE), "{outcome:?}");
    }
}

#[test]
fn the_help_has_the_name_by_which_the_binary_was_called() {
    let server = Server::start(|_| None);
    for (program, usage) in [("/bin/kubectl-downward", "kubectl downward"), ("downward-csi", "downward-csi")] {
        let help = Outcome::of(server.command("holders --help").arg0(program)).out;
        assert!(help.contains(&format!("Usage: {usage} holders")), "{help}");
    }
}
