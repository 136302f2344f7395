//! The annotations `env.downward.csi/NAME`.

use serde_json::json;

use super::*;

const JOB: &str = "\
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  template:
    metadata:
      annotations:
        env.downward.csi/ZONE: ${label:zone}
        env.downward.csi/NO: ${secret:db/key}
    spec:
      serviceAccountName: app
      initContainers:
        - name: init
          env:
      containers:
        - name: main
          env: [{name: ZONE, value: own}]
";

#[track_caller]
fn noted(arguments: &[&str], input: &str) -> String {
    let outcome = convert(arguments, input);
    assert_eq!((outcome.code, &*outcome.err), (0, "note: variables need Kubernetes 1.35 or later\n"));
    outcome.out
}

#[test]
fn every_container_gets_each_variable_that_it_does_not_set_itself() {
    let out = noted(&["--refresh", "none"], JOB);
    let spec = documents(&out)[0]["spec"]["template"]["spec"].take();
    let variable = |name: &str| {
        let reference = json!({"volumeName": "downward-env", "path": "env", "key": name, "optional": true});
        json!({"name": name, "valueFrom": {"fileKeyRef": reference}})
    };
    assert_eq!(spec["initContainers"][0]["env"], json!([variable("NO"), variable("ZONE")]));
    assert_eq!(spec["containers"][0]["env"], json!([variable("NO"), {"name": "ZONE", "value": "own"}]));
    let env = "\"NO\": \"${secret:db/key}\"\n\"ZONE\": \"${label:zone}\"\n";
    let attributes = json!({"env": env, "envVolume": "downward-env", "refresh": "onRestart"});
    assert_eq!(spec["volumes"][1]["csi"]["volumeAttributes"], attributes);

    let checked = run(&["check"], &out);
    assert_eq!((checked.code, checked.out.matches("variable ZONE").count()), (0, 1), "{checked:?}");
    assert!(!checked.err.contains("warning"), "{checked:?}");
    assert!(noted(&["--rbac"], JOB).contains("resourceNames:\n  - db\n"));
    assert!(noted(&["--refresh", "never"], JOB).contains("refresh: never"));
}

#[test]
fn a_second_conversion_follows_the_annotations_and_changes_nothing_else() {
    let once = noted(&[], JOB);
    assert_eq!(noted(&[], &once), once);
    let edited = once.replacen("${label:zone}", "${label:region}", 1);
    assert_eq!(noted(&[], &edited), once.replace("${label:zone}", "${label:region}"));
}

#[test]
fn a_bad_annotation_prints_no_object() {
    let outcome = convert(&[], JOB.replace("${label:zone}", "${zone}"));
    assert!(outcome.code == 1 && outcome.out.is_empty() && outcome.err.contains("ZONE"), "{outcome:?}");
}
