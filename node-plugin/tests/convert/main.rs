//! `downward-csi convert`, through the binary. The end-to-end tests compare it with the policy and with kubectl.
#![cfg(test)]

mod errors;
mod input;
mod left_alone;
mod output;
mod rbac;
mod variables;

use std::io::Write;
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::Value;

const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    metadata:
      labels:
        app: web
    spec:
      serviceAccountName: app
      containers:
        - name: main
          volumeMounts:
            - name: tls
              mountPath: /tls
      volumes:
        - name: tls
          secret:
            secretName: web-tls
            defaultMode: 0440
";

#[derive(Debug)]
struct Outcome {
    code: i32,
    out: String,
    err: String,
}

fn run(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_downward-csi"));
    command.args(arguments).env_clear();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A run that has a bad flag or names files does not read its input, and may have ended already.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().expect("an exit code, not a signal"), out, err }
}

fn convert(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    run(&[&["convert"], arguments].concat(), input)
}

/// The output of a run that has nothing to say on standard error.
#[track_caller]
fn clean(arguments: &[&str], input: impl AsRef<[u8]>) -> String {
    let outcome = convert(arguments, input);
    assert_eq!((outcome.code, &*outcome.err), (0, ""));
    outcome.out
}

/// [`DEPLOYMENT`], with each piece of text replaced.
#[track_caller]
fn deployment_with(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(DEPLOYMENT.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "{from:?}");
        text.replacen(from, to, 1)
    })
}

/// The documents of a text, as read by a parser other than `convert`'s tree.
#[track_caller]
fn documents(text: &str) -> Vec<Value> {
    let documents = text.split("---\n").filter(|document| !document.is_empty());
    documents.map(|document| serde_saphyr::from_str(document).unwrap()).collect()
}

/// Each volume of a Deployment: its name, and for a volume of the driver its source and mode.
#[track_caller]
fn volumes(deployment: &str) -> Vec<String> {
    let volumes = Vec::<Value>::deserialize(&documents(deployment)[0]["spec"]["template"]["spec"]["volumes"]).unwrap();
    let describe = |volume: &Value| {
        let attributes = &volume["csi"]["volumeAttributes"];
        let words = [&volume["name"], &attributes["from"], &attributes["refresh"]];
        Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
    };
    volumes.iter().map(describe).collect()
}

#[test]
fn it_renames_the_volume_and_adds_the_drivers() {
    let added = "        - name: tls
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              from: downward-source-0
              refresh: live
";
    let renamed = deployment_with(&[("name: tls\n          secret", "name: downward-source-0\n          secret")]);
    assert_eq!(clean(&[], DEPLOYMENT), format!("---\n{renamed}{added}"));
}

#[test]
fn converting_twice_changes_nothing() {
    let once = clean(&[], DEPLOYMENT);
    let twice = convert(&["--refresh", "never"], &once);
    assert_eq!((twice.code, twice.out, &*twice.err), (0, once, "note: no volume was converted\n"));
}

#[test]
fn an_annotation_wins_over_the_label_and_the_label_over_the_flag() {
    let label = "app: web\n        downward.csi/adopt: NEVER";
    let annotation = "app: web\n        downward.csi/adopt: none\n      annotations: {adopt.downward.csi/tls: Live}";
    for (metadata, mode) in [("app: web", "onRestart"), (label, "never"), (annotation, "live")] {
        let out = clean(&["--refresh", "ONRESTART"], deployment_with(&[("app: web", metadata)]));
        assert_eq!(volumes(&out), ["downward-source-0", &format!("tls downward-source-0 {mode}")]);
    }
}

#[test]
fn numbers_start_above_the_highest_that_is_taken() {
    let out = clean(
        &[],
        deployment_with(&[
            ("volumeMounts:", "volumeMounts:\n            - {name: '7', mountPath: /7}"),
            ("volumes:", "volumes:\n        - {name: '7', configMap: {name: c}}\n        - {name: downward-source-09}"),
        ]),
    );
    let expected = [
        "downward-source-10",
        "7 downward-source-10 live",
        "downward-source-09",
        "downward-source-11",
        "tls downward-source-11 live",
    ];
    assert_eq!(volumes(&out), expected);
}
