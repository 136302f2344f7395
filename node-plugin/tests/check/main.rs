//! `downward-csi check`, through the binary.
#![cfg(test)]

mod backups;
mod built_in;
mod errors;
mod facts;
mod input;
mod output;
mod rbac;
mod reloader;
mod rollouts;
mod variables;
mod warnings;

use std::io::Write;
use std::process::{Command, Stdio};

const POD: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  serviceAccountName: app
  containers:
    - name: main
      volumeMounts:
        - name: v
          mountPath: /v
  volumes:
    - name: v
      csi:
        driver: downward.csi
        readOnly: true
        volumeAttributes:
          secrets: db, tls?
";

#[derive(Debug)]
struct Outcome {
    code: i32,
    out: String,
    err: String,
}

/// Runs `check`, and drops the warning about backups, which nearly every volume here would cause. `backups.rs` tests
/// that warning.
fn check(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let outcome = check_in_full(arguments, input);
    let others = outcome.err.split_inclusive('\n').filter(|line| !line.contains("a Velero backup"));
    Outcome { err: others.collect(), ..outcome }
}

fn check_in_full(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_downward-csi"));
    command.arg("check").args(arguments).env_clear().current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().expect("an exit code, not a signal"), out, err }
}

/// The output of a run that has no error and no warning.
#[track_caller]
fn clean(arguments: &[&str], input: impl AsRef<[u8]>) -> String {
    let outcome = check(arguments, input);
    assert_eq!((outcome.code, &*outcome.err), (0, ""));
    outcome.out
}

/// [`POD`], with each piece of text replaced.
#[track_caller]
fn pod_with(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(POD.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "{from:?}");
        text.replacen(from, to, 1)
    })
}

#[test]
fn it_prints_the_files_that_a_volume_will_have() {
    let attributes = r#"secrets: db, tls?
          topology: zone
          refresh: never
          files: |
            - {path: ., configMap: app}
            - {path: key, content: "${secret:db/key}", mode: 0600}
            - {path: plugins, directory: true}"#;
    let security = "securityContext: {runAsUser: 999.0, fsGroup: 20}\n  containers:";
    let expected = r#"<stdin>:14: Pod shop/web, volume "v", refresh: never
  0644  0:20    *  (each key of ConfigMap "app")
  0600  999:20  key
  0755  0:0     plugins/
  0644  0:20    secrets/db/*  (each key of Secret "db")
  0644  0:20    secrets/tls/*  (each key of Secret "tls", optional)
  0644  0:20    topology/labels.json
  0755  0:0     topology/labels/
  0644  0:20    topology/labels/topology.kubernetes.io/zone
  0644  0:20    topology/zone
  0644  0:0     ..meta/snapshot.json
"#;
    assert_eq!(
        clean(&["-n", "shop"], pod_with(&[("secrets: db, tls?", attributes), ("containers:", security)])),
        expected
    );
}

#[test]
fn the_examples_have_no_error_and_no_warning() {
    let examples = ["--rbac", "--allow-facts=top:replicas", "deploy/examples"];
    assert_eq!(variables::noted(&examples[1..], "").matches(", volume ").count(), 10);
    assert_eq!(variables::noted(&examples, "").matches("\nkind: Role\n").count(), 4);
}
