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
fn it_adds_a_volume_of_the_driver_points_the_mounts_to_it_and_tells_velero() {
    let added = "        - name: downward-0
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              from: tls
              refresh: live
";
    let changed = deployment_with(&[
        ("name: tls\n              mountPath", "name: downward-0\n              mountPath"),
        ("app: web\n", "app: web\n      annotations:\n        backup.velero.io/backup-volumes-excludes: downward-0\n"),
    ]);
    assert_eq!(clean(&[], DEPLOYMENT), format!("---\n{changed}{added}"));
    let added = added.replace("driver: downward.csi", "driver: node.downward.csi");
    assert_eq!(clean(&["--node-identity", "--rbac"], DEPLOYMENT), format!("---\n{changed}{added}"));
}

#[test]
fn a_volume_that_was_written_by_hand_joins_what_velero_already_skips() {
    let by_hand = "volumes:\n        - {name: own, csi: {driver: downward.csi, volumeAttributes: {envVolume: env}}}";
    let listed = "app: web\n      annotations: {backup.velero.io/backup-volumes-excludes: 'cache,env'}";
    let out = clean(&[], deployment_with(&[("volumes:", by_hand), ("app: web", listed)]));
    let annotations = &documents(&out)[0]["spec"]["template"]["metadata"]["annotations"];
    assert_eq!(annotations["backup.velero.io/backup-volumes-excludes"], "cache,env,own,downward-0");
}

#[test]
fn aliases_that_would_fill_the_memory_when_written_out_are_refused() {
    let mut text = "kind: Example\na0: &a0 x\n".to_owned();
    for level in 1..=5 {
        text += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 10].join(", "));
    }
    text += &format!("deep: {}{}{}\n", "[".repeat(110), vec!["*a5"; 60].join(","), "]".repeat(110));
    let limited = r#"ulimit -v 1000000; printf %s "$1" | "$0" convert"#;
    let output = Command::new("sh").args(["-c", limited, env!("CARGO_BIN_EXE_downward-csi"), &text]).output().unwrap();
    let err = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && err.contains("aliases stand for more than"),
        "{:?}: {err}",
        output.status
    );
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
        assert_eq!(volumes(&out), ["tls", &format!("downward-0 tls {mode}")]);
    }
}

#[test]
fn numbers_start_above_the_highest_that_is_taken() {
    let out = clean(
        &[],
        deployment_with(&[
            ("volumeMounts:", "volumeMounts:\n            - {name: '7', mountPath: /7}"),
            ("volumes:", "volumes:\n        - {name: '7', configMap: {name: c}}\n        - {name: downward-09}"),
        ]),
    );
    let expected = ["7", "downward-09", "tls", "downward-10 7 live", "downward-11 tls live"];
    assert_eq!(volumes(&out), expected);
}
