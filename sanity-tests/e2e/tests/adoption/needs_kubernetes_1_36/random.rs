//! The policy against `convert`, on random pods.

use fastrand::Rng;
use sanity_tests::*;

use super::policy::{admit_and_convert, runtime_class};
use crate::support::*;

const VALUES: [&str; 7] = ["live", "LIVE", "onRestart", "onrestart", "never", "none", "None"];

fn pick<const N: usize>(rng: &mut Rng, choices: [Value; N]) -> Value {
    rng.choice(choices).unwrap()
}

/// A Secret, ConfigMap or downward API source. `secret_field` is the field that names a Secret, and `path` is unique.
fn source(rng: &mut Rng, secret_field: &str, path: &str) -> Value {
    let mode = pick(rng, [Value::Null, 0o400.into()]);
    let items = pick(rng, [Value::Null, json!([]), json!([{"key": "k", "path": path, "mode": mode}])]);
    let optional = pick(rng, [Value::Null, true.into(), false.into()]);
    let field = json!({"path": path, "fieldRef": {"fieldPath": "metadata.labels"}});
    let resource = json!({"path": path, "resourceFieldRef": {"containerName": "main", "resource": "limits.cpu"}});
    let downward = pick(rng, [field, resource]);
    pick(
        rng,
        [
            json!({"secret": {secret_field: "db", "items": items, "optional": optional}}),
            json!({"configMap": {"name": "app", "items": items, "optional": optional}}),
            json!({"downwardAPI": {"items": [downward]}}),
        ],
    )
}

fn volume(rng: &mut Rng) -> Value {
    let projection = |rng: &mut Rng, path: String| match rng.u8(..8) {
        0 => json!({"serviceAccountToken": {"path": path}}),
        1 => json!({}),
        _ => source(rng, "name", &path),
    };
    match rng.u8(..10) {
        0 => json!({"emptyDir": {}}),
        1 => json!({"csi": {"driver": "downward.csi", "readOnly": true}}),
        2..5 => {
            let sources = Vec::from_iter((0..rng.u8(..4)).map(|index| projection(rng, format!("p{index}"))));
            json!({"projected": {"sources": sources, "defaultMode": pick(rng, [Value::Null, 0o440.into()])}})
        }
        _ => source(rng, "secretName", "p"),
    }
}

fn container(rng: &mut Rng, name: &str, volumes: &[String]) -> Value {
    let mut mounts = Vec::new();
    for volume in volumes {
        let mut mount = match rng.u8(..30) {
            0 => json!({"subPathExpr": "$(A)"}),
            1 => json!({"mountPropagation": "Bidirectional"}),
            2..5 => json!({"subPath": "k"}),
            5 => json!({"subPath": "..data/k"}),
            6..16 => json!({}),
            _ => continue,
        };
        merge(&mut mount, json!({"name": volume, "mountPath": format!("/{volume}")}));
        mounts.push(mount);
    }
    let env =
        pick(rng, [Value::Null, json!([]), json!([{"name": "X", "value": "$(A)"}, {"name": "no", "value": "own"}])]);
    json!({"name": name, "image": "a", "env": env, "volumeMounts": mounts, "securityContext": {"privileged": true}})
}

fn pod(seed: u64, runtime_class: &str) -> PodSpec {
    let rng = &mut Rng::with_seed(seed);
    let names = ["a", "b", "c", "7", "no", "downward-0", "downward-07", "downward-x"];
    let mut names = names.map(str::to_owned).to_vec();
    rng.shuffle(&mut names);
    names.truncate(rng.usize(..names.len()));

    let mut pod = PodSpec::new(&format!("seed-{seed}"));
    let mut volumes = Vec::new();
    for name in &names {
        let mut volume = volume(rng);
        volume["name"] = name.as_str().into();
        volumes.push(volume);
        if rng.u8(..5) == 0 {
            pod =
                with_metadata(pod, json!({"annotations": {format!("adopt.downward.csi/{name}"): rng.choice(VALUES)}}));
        }
    }
    pod = pod.with_spec(json!({
        "volumes": volumes,
        "initContainers": rng.bool().then(|| [container(rng, "init", &names)]),
        "containers": [container(rng, "main", &names), container(rng, "second", &names)],
        "hostNetwork": rng.u8(..8) == 0,
        "runtimeClassName": (rng.u8(..8) == 0).then_some(runtime_class),
        "nodeSelector": {"kubernetes.io/os": if rng.u8(..16) == 0 { "windows" } else { "linux" }},
    }));
    if rng.u8(..3) == 0 {
        pod = with_label(pod, rng.choice(VALUES).unwrap());
    }
    let is_linux = pod.0["spec"]["nodeSelector"]["kubernetes.io/os"] == "linux";
    for name in ["A", "no", "7", "b.c-d"].into_iter().filter(|_| is_linux) {
        if rng.u8(..6) == 0 {
            let values = [
                "${label:zone}",
                "${ Secret:db/key}",
                "",
                "true",
                "a\"\\\n\"B\": \"c\t# \u{e9}\r",
                " ${top:uid:-none} ",
            ];
            pod = pod.annotation(&format!("env.downward.csi/{name}"), rng.choice(values).unwrap());
        }
    }
    if rng.u8(..8) == 0 { pod } else { controlled(pod) }
}

#[test]
fn soak_the_policy_and_convert_agree_on_random_pods() {
    let _cluster = shared_cluster();
    let rows = [(labelled_namespace("random", "onrestart"), "onrestart"), (namespace("random"), "none")];
    let each = count(100, 1000) as u64;
    let mut adoptions = 0;
    for (first_seed, (ns, label)) in [0, each].into_iter().zip(rows) {
        let class = runtime_class(&ns);
        let pods = Vec::from_iter((first_seed..first_seed + each).map(|seed| pod(seed, &class)));
        for (pod, admitted) in pods.iter().zip(admit_and_convert(&ns, label, &pods)) {
            adoptions += adopted(&admitted).len() as u64;
            let again = pod.clone().account("").with_spec(admitted["spec"].clone());
            assert_eq!(volumes(&admit(&ns, &again)), volumes(&admitted), "admitted twice: {}", again.0);
        }
    }
    println!("{adoptions} volumes of {} pods were adopted", 2 * each);
    assert!(adoptions > each, "too few volumes were adopted for the comparison to mean much");
}
