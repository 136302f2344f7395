//! Kubeconfigs that kubectl takes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::Outcome;
use crate::server::{Reply, Server, VALUE};

/// A server that takes only the token [`VALUE`], and a kubeconfig for it after `edit`.
fn server(edit: impl FnOnce(&Server, &mut Value)) -> Server {
    let server = Server::start(|request| {
        let is_known = request.headers().get("authorization").is_some_and(|it| *it == format!("Bearer {VALUE}"));
        (!is_known).then_some(Reply::Failure(401, "Unauthorized", ""))
    });
    let mut config: Value = serde_json::from_slice(&fs::read(server.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"token": VALUE});
    edit(&server, &mut config);
    fs::write(server.kubeconfig(), config.to_string()).unwrap();
    server
}

#[track_caller]
fn assert_answered(command: &mut Command) {
    let outcome = Outcome::of(command);
    assert!(outcome.code == 1 && outcome.out.contains("pod/web"), "{outcome:?}");
}

#[test]
fn a_token_file_may_end_in_a_newline() {
    for end in ["", "\n", "\r\n"] {
        let server = server(|server, config| {
            fs::write(server.file(".kube/token"), format!("{VALUE}{end}")).unwrap();
            config["users"][0]["user"] = json!({"tokenFile": "token"});
        });
        assert_answered(&mut server.command("holders secret/db"));
    }
}

#[test]
fn an_empty_current_context_leaves_the_choice_to_the_next_file() {
    let server = server(|_, _| {});
    fs::write(server.file("first"), "apiVersion: v1\nkind: Config\nclusters: null\ncurrent-context: \"\"\n").unwrap();
    assert_answered(server.command("holders secret/db").env("KUBECONFIG", "first:.kube/config"));
}

#[test]
fn an_unused_context_needs_no_cluster() {
    let server = server(|server, config| {
        config["contexts"][1]["context"] = json!({"namespace": "elsewhere"});
        fs::write(server.file(".kube/token"), VALUE).unwrap();
        config["users"][0]["user"] = json!({"tokenFile": "token"});
    });
    assert_answered(&mut server.command("holders secret/db"));
    server.run("holders secret/db --context bare").assert_not_asked("cannot use the kubeconfig");
}

#[test]
fn a_server_with_no_scheme_gets_a_message() {
    for address in ["127.0.0.1:6443", "localhost"] {
        let server = server(|_, config| config["clusters"][0]["cluster"]["server"] = address.into());
        server.run("holders secret/db").assert_not_asked("has no scheme: put https:// before it");
    }
}

#[test]
fn a_version_1_certificate_is_named_as_the_cause() {
    let server = server(|server, config| {
        // Each signs for itself: the first as an authority, and the second with no extensions, which is version 1.
        let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test'
            openssl req -x509 $key -keyout ca.key -out ca.crt && openssl req -new $key -keyout key -out csr &&
            openssl x509 -req -in csr -signkey key -out crt && openssl x509 -in crt -text | grep 'Version: 1'";
        let made = Command::new("sh").args(["-c", script]).current_dir(server.file(".kube")).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        let cluster = &mut config["clusters"][0]["cluster"];
        cluster["server"] = cluster["server"].as_str().unwrap().replace("http:", "https:").into();
        cluster["certificate-authority"] = "ca.crt".into();
        config["users"][0]["user"] = json!({"client-certificate": "crt", "client-key": "key"});
    });
    server.run("holders secret/db").assert_not_asked("X.509 version 1");
}

#[test]
fn a_server_on_the_loopback_is_not_reached_through_the_proxy() {
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    proxy.set_nonblocking(true).unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    assert_answered(server(|_, _| {}).command("holders secret/db").env("HTTPS_PROXY", &url));
    let with_tls = server(|_, config| {
        let cluster = &mut config["clusters"][0]["cluster"];
        cluster["server"] = cluster["server"].as_str().unwrap().replace("http:", "https:").into();
        cluster["insecure-skip-tls-verify"] = true.into();
    });
    Outcome::of(with_tls.command("holders secret/db").env("HTTPS_PROXY", &url)).assert_not_asked("cannot reach");
    assert!(proxy.accept().is_err(), "the proxy was used");
}

#[test]
fn a_login_command_runs_once() {
    let server = server(|_, config| {
        let version = "client.authentication.k8s.io/v1";
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": VALUE}});
        let script = format!("echo ran >>runs; echo '{credential}'");
        config["users"][0]["user"] =
            json!({"exec": {"apiVersion": version, "command": "/bin/sh", "args": ["-c", script]}});
    });
    assert_answered(&mut server.command("holders secret/db"));
    assert_eq!(fs::read_to_string(server.file("runs")).unwrap(), "ran\n");
}
