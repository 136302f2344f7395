use serde_json::{Value, json};

use crate::{POD, check, clean, pod_with};

/// The listing, without the line numbers.
#[track_caller]
fn listing(input: impl AsRef<[u8]>) -> Vec<String> {
    clean(&[], input).lines().map(|line| line.split_once(": Pod").map_or(line, |(_, rest)| rest).to_owned()).collect()
}

fn pod() -> Value {
    serde_saphyr::from_str(POD).unwrap()
}

#[test]
fn manifests_as_people_save_them_give_the_same_result() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{POD}").encode_utf16().flat_map(unit));
    let other =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"driver": "downward.csi"}});
    let mut item = pod();
    item.as_object_mut().unwrap().retain(|key, _| key == "metadata" || key == "spec");
    let anchored = [
        ("  name: web", "  name: web\n  annotations: &common {secrets: \"db, tls?\"}"),
        ("secrets: db, tls?", "<<: *common"),
        ("name: v\n", "name: &name v\n"),
        ("name: v\n", "name: *name\n"),
    ];
    let texts = [
        POD.replace('\n', "\r\n"),
        format!("\u{feff}{POD}"),
        POD.trim_end().to_owned(),
        POD.replace('\n', " \t# a comment\n\n"),
        format!(
            "---\n---\n# Source: a/templates/off.yaml\n\n---\n# Source: a/templates/pod.yaml\n{POD}...\n---\nnull\n---"
        ),
        format!("\u{feff}{other}\n---\n\u{feff}{POD}"),
        pod_with(&anchored),
        pod_with(&[("secrets: db, tls?", "SECRETS:\tdb,\ttls?"), ("true", "True")]),
        pod_with(&[("db, tls?", "|\n            -\tdb\n            - tls?")]),
        pod_with(&[("db, tls?", "'[db, tls?]'"), ("  name: web", "  name: old\n  name: web")]),
        pod().to_string(),
        format!("{:#}", pod()).replace("  ", "\t"),
        format!("{other:#}\n{:#}\n{other}{other}", pod()),
        json!([other, pod()]).to_string(),
        json!({"kind": "List", "items": [other, {"kind": "List", "items": [pod()]}]}).to_string(),
        json!({"apiVersion": "v1", "kind": "PodList", "items": [item]}).to_string(),
    ];
    let expected = listing(POD);
    assert_eq!(expected.len(), 4);
    for form in texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        println!("{}", form.escape_ascii());
        assert_eq!(listing(form), expected);
    }
}

#[test]
fn it_finds_the_pod_template_of_every_kind() {
    let template = json!({"spec": pod()["spec"]});
    let usual = json!({"spec": {"template": template}});
    let rows = [
        ("v1", "PodTemplate", json!({"template": template})),
        ("v1", "ReplicationController", usual.clone()),
        ("apps/v1", "DaemonSet", usual.clone()),
        ("apps/v1", "Deployment", usual.clone()),
        ("apps/v1", "ReplicaSet", usual.clone()),
        ("apps/v1", "StatefulSet", usual.clone()),
        ("batch/v1", "Job", usual.clone()),
        ("batch/v1", "CronJob", json!({"spec": {"jobTemplate": usual}})),
        ("example.com/v1", "Job", json!({"spec": {"tasks": [{"template": template}]}})),
    ];
    for (version, kind, mut object) in rows {
        (object["apiVersion"], object["kind"], object["metadata"]) =
            (version.into(), kind.into(), json!({"name": "w"}));
        let out = clean(&[], object.to_string());
        assert!(out.contains(&format!("{kind} w, volume \"v\"")) && out.contains("secrets/db/*"), "{out}");
    }
}

#[test]
fn input_without_a_volume_says_so() {
    for input in ["", "# nothing\n---\n", &POD.replace("downward.csi", "other.csi.example.com")] {
        let outcome = check(&[], input);
        assert_eq!(
            (outcome.code, &*outcome.out, &*outcome.err),
            (0, "", "note: the input has no downward.csi volume\n")
        );
    }
}

#[test]
fn bad_bytes_are_refused_with_the_cause_and_the_fix() {
    let rows: [(&[u8], &str); 6] = [
        (b"a: b\n# caf\xe9\n", "line 2 is not UTF-8"),
        (b"\xef\xbb\xbfa: b\n# caf\xe9\n", "line 2 is not UTF-8"),
        // A replacement character that the file really holds is not the fault.
        (b"# \xef\xbf\xbd\na: b\n# caf\xe9\n", "line 3 is not UTF-8"),
        // Cut off in the middle of a character.
        (b"\xff\xfea\0:", "this is damaged UTF-16"),
        // Half of a surrogate pair.
        (b"\xfe\xff\0a\xd8\0\0b", "this is damaged UTF-16"),
        (b"\xff\xfea\0\0\xd8b\0", "this is damaged UTF-16"),
    ];
    for (bytes, cause) in rows {
        let outcome = check(&[], bytes);
        assert_eq!((outcome.code, outcome.err), (1, format!("error: <stdin>: {cause}: save the file as UTF-8\n")));
    }
}
