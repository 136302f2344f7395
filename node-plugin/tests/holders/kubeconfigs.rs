//! Kubeconfigs that kubectl takes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::Outcome;
use crate::server::{Reply, Server, VALUE};

/// A server that takes only the token [`VALUE`] with no impersonation, and a kubeconfig for it after `edit`.
fn server(edit: impl FnOnce(&Server, &mut Value)) -> Server {
    let server = Server::start(|request| {
        let is_known = request.headers().get("authorization").is_some_and(|it| *it == format!("Bearer {VALUE}"));
        (!is_known || request.headers().contains_key("impersonate-user")).then_some(Reply::Failure(
            401,
            "Unauthorized",
            "",
        ))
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

/// Checks that the usual kubeconfig still works after `edit`.
#[track_caller]
fn assert_taken(edit: impl FnOnce(&Server, &mut Value)) {
    assert_answered(&mut server(edit).command("holders secret/db"));
}

/// Sets these fields of the object, and keeps its other fields.
fn set(object: &mut Value, fields: &Value) {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
}

/// Runs a shell script in the directory of the kubeconfig, and returns its output.
fn shell(server: &Server, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(server.file(".kube")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn an_entry_that_is_not_in_use_may_hold_anything() {
    for (list, entry) in [
        ("users", json!({"name": "other", "user": {"auth-provider": {"name": "gcp", "config": null}}})),
        ("users", json!({"name": "other", "user": {"exec": {"interactiveMode": "sometimes", "args": [null]}}})),
        ("users", json!({"user": {}})),
        ("users", Value::Null),
        ("clusters", json!({"name": "other", "cluster": {"server": "no-scheme", "extensions": [{}]}})),
        ("contexts", json!({"name": "other", "context": null})),
    ] {
        assert_taken(|_, config| config[list].as_array_mut().unwrap().insert(0, entry));
    }
}

#[test]
fn an_empty_or_null_field_is_the_same_as_a_missing_one() {
    for empty in [json!(""), Value::Null] {
        let user =
            "client-certificate client-certificate-data client-key client-key-data tokenFile username password as";
        let cluster = "certificate-authority certificate-authority-data tls-server-name proxy-url";
        assert_taken(|_, config| {
            user.split(' ').for_each(|field| config["users"][0]["user"][field] = empty.clone());
            cluster.split(' ').for_each(|field| config["clusters"][0]["cluster"][field] = empty.clone());
        });
    }
    assert_taken(|_, config| {
        set(config, &json!({"preferences": null, "extensions": [{"name": "a"}]}));
        set(&mut config["users"][0]["user"], &json!({"exec": null, "as-groups": [], "extensions": [{"name": "a"}]}));
        set(&mut config["clusters"][0]["cluster"], &json!({"extensions": [{"name": "a"}, {"extension": {}}]}));
    });
}

#[test]
fn an_empty_namespace_is_the_default_namespace() {
    let server = Server::start(|request| {
        let is_in_default = request.uri().path().starts_with("/api/v1/namespaces/default/");
        is_in_default.then_some(Reply::Failure(400, "BadRequest", "asked in default"))
    });
    let config = fs::read_to_string(server.kubeconfig()).unwrap();
    fs::write(server.kubeconfig(), config.replace(r#""namespace":"shop""#, r#""namespace":"""#)).unwrap();
    server.run("holders secret/db").assert_not_asked("asked in default");
}

#[test]
fn a_key_with_no_certificate_is_ignored() {
    assert_taken(|_, config| config["users"][0]["user"]["client-key"] = "no-such-file".into());
}

#[test]
fn base64_may_have_line_breaks() {
    for line_end in ["\n", "\r\n"] {
        assert_taken(|server, config| {
            let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key";
            shell(server, &format!("openssl req -x509 {key} -subj /CN=test -out crt"));
            let [certificate, key] =
                ["crt", "key"].map(|file| shell(server, &format!("openssl base64 -in {file}")).replace('\n', line_end));
            assert!(certificate.lines().count() > 1);
            config["clusters"][0]["cluster"]["certificate-authority-data"] = certificate.clone().into();
            set(
                &mut config["users"][0]["user"],
                &json!({"client-certificate-data": certificate, "client-key-data": key}),
            );
        });
    }
}

#[test]
fn a_token_file_comes_before_a_token_unless_the_file_is_empty_or_missing() {
    for (token, file) in [("", Some(VALUE)), ("stale", Some(VALUE)), (VALUE, Some("\n")), (VALUE, None)] {
        assert_taken(|server, config| {
            file.into_iter().for_each(|text| fs::write(server.file(".kube/token"), text).unwrap());
            config["users"][0]["user"] = json!({"token": token, "tokenFile": "token"});
        });
    }
}

#[test]
fn a_token_may_end_in_a_newline() {
    assert_taken(|_, config| config["users"][0]["user"]["token"] = format!("{VALUE}\n").into());
}

#[test]
fn a_login_command_gets_its_empty_arguments_and_variables() {
    let server = server(|server, config| {
        let version = "client.authentication.k8s.io/v1beta1";
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": VALUE}});
        let script =
            format!("#!/bin/sh\nprintf '[%s]' \"$@\" \"${{A-unset}}\" \"${{B-unset}}\" >given; echo '{credential}'");
        fs::write(server.file(".kube/text"), script).unwrap();
        // A file that this process has had open for writing may be too busy to run.
        shell(server, "cp text login; chmod +x login");
        config["users"][0]["user"] = json!({"token": "", "exec": {
            "apiVersion": version, "command": "./login", "args": ["", " a ", null],
            "env": [{"name": "A"}, {"name": "B", "value": null}], "interactiveMode": "", "provideClusterInfo": null,
        }});
    });
    assert_answered(&mut server.command("holders secret/db"));
    assert_eq!(fs::read_to_string(server.file("given")).unwrap(), "[][ a ][][][]");
}

#[test]
fn the_first_file_that_has_an_entry_gives_all_of_it_and_the_directory_for_its_paths() {
    let server = server(|_, config| config["users"][0]["user"] = json!({"token": "stale", "as": "someone"}));
    fs::create_dir(server.file("team")).unwrap();
    for (name, text) in [
        ("empty", ""),
        ("comment", "# nothing yet\n"),
        ("team/config", "kind: ''\napiVersion: ''\nusers: [{name: u, user: {tokenFile: token}}]"),
        ("team/token", VALUE),
    ] {
        fs::write(server.file(name), text).unwrap();
    }
    assert_answered(server.command("holders secret/db").env("KUBECONFIG", "empty:comment:team/config:.kube/config"));
}

#[test]
fn the_yaml_may_have_repeated_keys_anchors_later_documents_and_any_encoding() {
    let server = server(|_, _| {});
    let usual: Value = serde_json::from_slice(&fs::read(server.kubeconfig()).unwrap()).unwrap();
    let yaml = format!(
        "current-context: stale\ncurrent-context: 0123\nclusters: {}\n\
         contexts:\n- name: 0123\n  context: {{cluster: c, user: no, namespace: shop}}\n\
         users:\n- name: other\n  user: &shared {{token: {VALUE}}}\n- name: no\n  user: {{<<: *shared}}\n",
        usual["clusters"]
    );
    let with_mark = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let utf_16 = with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("{yaml}---\n[{{\n").into_bytes(), yaml.into_bytes(), with_mark.into_bytes(), utf_16] {
        fs::write(server.kubeconfig(), bytes).unwrap();
        assert_answered(&mut server.command("holders secret/db"));
    }
}

#[test]
fn a_mistake_in_the_context_in_use_is_named_and_no_credential_is_quoted() {
    for (entry, fields, words) in [
        ("context", json!({"cluster": "typo"}), "names the cluster \"typo\", and its clusters are [\"c\"]"),
        ("user", json!({"client-certificate": "crt"}), "add client-key"),
        ("user", json!({"client-certificate": "absent.crt", "client-key": "key"}), "absent.crt"),
        ("user", json!({"token": format!("{VALUE}\n{VALUE}")}), "put the token on one line"),
        ("user", json!({"token": [VALUE]}), "context \"shop\" has an invalid field"),
    ] {
        let server = server(|_, config| set(&mut config[format!("{entry}s")][0][entry], &fields));
        let outcome = server.run("holders secret/db");
        outcome.assert_not_asked(words);
        assert!(!outcome.err.contains(VALUE), "{outcome:?}");
    }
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
        // Both certificates are self-signed. The first is a CA, and the second has no extensions, so it is version 1.
        let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test'
            openssl req -x509 $key -keyout ca.key -out ca.crt && openssl req -new $key -keyout key -out csr &&
            openssl x509 -req -in csr -signkey key -out crt && openssl x509 -in crt -text | grep 'Version: 1'";
        shell(server, script);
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
