//! The forms of input, and the places where pod specs are found.

use serde_json::{Value, json};

use crate::{DEPLOYMENT, clean, deployment_with, documents};

/// [`DEPLOYMENT`] with a mode that every parser reads alike.
fn yaml() -> String {
    deployment_with(&[("0440", "288")])
}

fn deployment() -> Value {
    documents(&yaml()).remove(0)
}

#[test]
fn manifests_as_people_save_them_give_the_same_result() {
    let yaml = yaml();
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{yaml}").encode_utf16().flat_map(unit));
    let texts = [
        yaml.replace('\n', "\r\n"),
        format!("\u{feff}{yaml}"),
        yaml.trim_end().to_owned(),
        yaml.replace('\n', " \t# a comment\n\n"),
        format!("---\n---\n\n---\n# Source: a/templates/web.yaml\n{yaml}...\n---\nnull\n---"),
        yaml.replacen("name: tls", "name: &name tls", 1).replacen("name: tls", "name: *name", 1),
        yaml.replace("- name: tls\n          secret", "- <<: {name: tls}\n          secret"),
        deployment().to_string(),
        format!("{:#}", deployment()).replace("  ", "\t"),
        json!([deployment(), null]).to_string(),
    ];
    let expected = documents(&clean(&[], &yaml));
    for form in texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        println!("{}", form.escape_ascii());
        assert_eq!(documents(&clean(&[], form)), expected);
    }
}

#[test]
fn other_objects_and_lists_pass_through_in_order() {
    let other = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"volumes": "a"}});
    let converted = documents(&clean(&[], yaml())).remove(0);
    let series = format!("{other:#}\n{}{other}", deployment());
    assert_eq!(documents(&clean(&[], series)), [other.clone(), converted.clone(), other.clone()]);

    let list = |item: &Value| json!({"kind": "List", "items": [other, {"kind": "List", "items": [item]}]});
    assert_eq!(documents(&clean(&[], list(&deployment()).to_string())), [list(&converted)]);
    let typed_list = |item: &Value| json!({"kind": "DeploymentList", "items": [{"spec": item["spec"]}]});
    assert_eq!(documents(&clean(&[], typed_list(&deployment()).to_string())), [typed_list(&converted)]);
}

#[test]
fn it_finds_the_pod_template_of_every_kind() {
    let objects = |deployment: Value| {
        let template = &deployment["spec"]["template"];
        let usual = json!({"spec": {"template": template}});
        let untouched = &crate::input::deployment()["spec"]["template"];
        let tasks = json!({"spec": {"tasks": [{"template": template}, template]}, "status": {"last": untouched}});
        let rows = [
            ("v1", "PodTemplate", json!({"template": template})),
            ("v1", "ReplicationController", usual.clone()),
            ("apps/v1", "DaemonSet", usual.clone()),
            ("apps/v1", "ReplicaSet", usual.clone()),
            ("apps/v1", "StatefulSet", usual.clone()),
            ("batch/v1", "Job", usual.clone()),
            ("batch/v1", "CronJob", json!({"spec": {"jobTemplate": usual}})),
            ("example.com/v1", "Job", tasks),
        ];
        rows.map(|(version, kind, mut object)| {
            object["apiVersion"] = version.into();
            object["kind"] = kind.into();
            object
        })
    };
    let expected = objects(documents(&clean(&[], yaml())).remove(0));
    assert_eq!(documents(&clean(&[], json!(objects(deployment())).to_string())), expected);
}

#[test]
fn pods_that_share_a_spec_by_an_alias_are_converted_apart() {
    let input = "\
apiVersion: example.com/v1
kind: Pair
first:
  spec: &spec {containers: [{volumeMounts: [{name: v}]}], volumes: [{name: v, secret: {}}]}
second:
  metadata: {labels: {downward.csi/adopt: never}}
  spec: *spec
";
    let pair = documents(&clean(&[], input)).remove(0);
    for (pod, mode) in [("first", "live"), ("second", "never")] {
        assert_eq!(pair[pod]["spec"]["volumes"].as_array().unwrap().len(), 2);
        assert_eq!(pair[pod]["spec"]["volumes"][1]["csi"]["volumeAttributes"]["refresh"], mode);
    }
}

#[test]
fn it_reads_files_and_directories() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.yaml"), DEPLOYMENT).unwrap();
    std::fs::write(directory.path().join("notes.txt"), "not: [a manifest").unwrap();
    let out = clean(&[directory.path().to_str().unwrap(), "-"], DEPLOYMENT);
    assert_eq!(out, clean(&[], DEPLOYMENT).repeat(2));
}
