//! Volumes that take their files from a built-in volume.

use serde_json::Value;

use crate::{check, clean, pod_with};

const PROJECTED: &str = "projected:
        defaultMode: 0400
        sources:
          - secret: {name: tls, optional: yes}
          - configMap: {name: app, items: [{key: a, path: ./conf/a, mode: 493}]}
          - downwardAPI:
              items: [{path: cpu, resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1}}]";

/// The pod, with these attributes and with a volume `src` of this definition.
fn pod(attributes: &str, source: &str) -> String {
    pod_with(&[("secrets: db, tls?", &format!("{attributes}\n    - name: src\n      {source}"))])
}

fn role_names(arguments: &[&str], input: String) -> Vec<String> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&clean(arguments, input)).unwrap();
    let names =
        objects[0]["rules"].as_array().unwrap().iter().flat_map(|rule| rule["resourceNames"].as_array().unwrap());
    names.map(|name| name.as_str().unwrap().to_owned()).collect()
}

#[test]
fn it_lists_kubelets_files_and_says_whether_they_need_a_role() {
    let input = pod("from: src", PROJECTED)
        .replace("containers:", "securityContext: {runAsUser: 7, fsGroup: 20}\n  containers:");
    let files = r#"<stdin>:14: Pod web, volume "v", refresh: onRestart
  0440  0:20  *  (each key of Secret "tls", optional)
  0755  0:20  conf/a
  0440  0:20  cpu
"#;
    let needed = "  needs a Role for Secret \"tls\", ConfigMap \"app\"; none is needed \
         with the chart's nodeIdentity (--node-identity)\n";
    assert_eq!(clean(&[], &input), format!("{files}{needed}"));
    assert_eq!(clean(&["--node-identity"], &input), format!("{files}  needs no Role\n"));

    let composed = pod("{files: '[{path: d, volume: src, mode: 0444}]', secrets: db}", "secret: {secretName: tls}");
    let listing = clean(&["--node-identity"], composed);
    assert!(listing.contains("0444  0:0  d/*"), "{listing}");
    assert!(listing.ends_with("..meta/snapshot.json\n  needs a Role for Secret \"db\"\n"), "{listing}");
}

#[test]
fn the_role_has_the_objects_of_built_in_volumes_unless_the_node_reads_them() {
    let input = || pod("{from: src, configMaps: app}", PROJECTED);
    assert_eq!(role_names(&["--rbac"], input()), ["tls", "app"]);
    assert_eq!(role_names(&["--rbac", "--node-identity"], input()), ["app"]);
    assert!(role_names(&["--rbac", "--node-identity"], pod("from: src", PROJECTED)).is_empty());
}

#[test]
fn one_role_covers_two_releases_of_a_workload() {
    let releases = ["old", "new"].map(|name| pod("from: src", &format!("secret: {{secretName: {name}}}")));
    assert_eq!(role_names(&["--rbac"], releases.join("---\n")), ["new", "old"]);
}

#[test]
fn it_refuses_what_the_driver_would() {
    for (attributes, source, words) in [
        ("from: other", PROJECTED, "the pod has no volume \"other\""),
        ("files: '[{path: a, content: \"${volume:src/a}\"}]'", "emptyDir: {}", "\"emptyDir\""),
        ("from: src", "projected: {sources: [{serviceAccountToken: {path: t}}]}", "serviceAccountToken"),
        ("from: src", "secret: {secretName: db, defaultMode: 644}", "at most 0777"),
        ("from: src", "secret: {secretName: db, defaultMode: '0440'}", "defaultMode"),
        ("from: src", "secret: {secretname: db}", "'secretname'"),
        ("from: src", &PROJECTED.replace("main", "gone"), "no container \"gone\""),
        ("{from: src, meta: true}", PROJECTED, "write \"true\", in quotes"),
    ] {
        let outcome = check(&[], pod(attributes, source));
        assert!(outcome.code == 1 && outcome.err.contains(words), "{attributes} {source}: {outcome:?}");
    }
    clean(&["--max-files", "1", "--max-objects", "1"], pod("from: src", PROJECTED));
}

#[test]
fn it_warns_of_mounts_of_a_built_in_source() {
    let warnings = |from: &str, to: &str| check(&[], pod("from: src", PROJECTED).replace(from, to)).err;
    assert_eq!(warnings("mountPath: /v", "mountPath: /v\n          subPath: any-key"), "");
    assert!(warnings("mountPath: /v", "mountPath: /v\n          subPath: conf/b").contains("an empty directory"));
    assert!(warnings("mountPath: /v", "mountPath: /v\n          subPath: ..meta").contains("does not have"));
    assert!(warnings("containers:", "securityContext: {runAsUser: 7}\n  containers:").contains("mode 0400, owner 0:0"));
}

#[test]
fn service_account_stands_in_where_a_pod_spec_names_none() {
    let unnamed = pod_with(&[("v1\nkind: Pod", "example.com/v1\nkind: Database"), ("  serviceAccountName: app\n", "")]);
    assert!(clean(&["--rbac", "--service-account", "operated"], &unnamed).contains("name: operated"));
    assert!(clean(&["--rbac", "--service-account", "operated"], pod_with(&[])).contains("name: app"));
    assert!(check(&["--rbac"], &unnamed).err.contains("--service-account"));
    assert_eq!(check(&["--service-account", "Not Valid"], "").code, 2);
}

/// kustomize does not rename objects inside `volumeAttributes` (kustomize#4129).
#[test]
fn it_warns_of_a_direct_name_that_the_input_has_only_renamed() {
    let warns = |secrets: &[&str], attributes: &str| {
        let secret = |name: &&str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\n---\n");
        let pod = pod(attributes, "secret: {secretName: db}").replace("name: web", "name: prod-web");
        let outcome = check(&[], String::from_iter(secrets.iter().map(secret)) + &pod);
        assert_eq!(outcome.code, 0);
        outcome.err.contains("the input has no Secret \"db\", but it has Secret")
    };
    for renamed in ["db-7g2kc9m4tb", "prod-db", "prod-db-7g2kc9m4tb", "prod-db, namespace: shop"] {
        assert!(warns(&[renamed], "secrets: db"), "{renamed}");
    }
    for secrets in [&[][..], &["db-settings"], &["mongodb"], &["db", "prod-db"]] {
        assert!(!warns(secrets, "secrets: db"), "{secrets:?}");
    }
    assert!(!warns(&["prod-db"], "secrets: db, prod-db"));
    assert!(!warns(&["prod-db"], "from: src"));
}

#[test]
fn the_node_driver_name_accepts_only_volumes_that_need_no_token() {
    let pod = crate::POD.replace("downward.csi", "node.downward.csi");
    let outcome = crate::check(&[], &pod);
    assert!(outcome.code == 1 && outcome.err.contains("name the driver downward.csi"), "{outcome:?}");
    assert!(crate::clean(&[], pod.replace("secrets: db, tls?", "topology: zone")).contains("topology/zone"));
}

/// A check that was quadratic in the number of volumes would take many minutes of CPU.
#[test]
fn ten_thousand_volumes_are_checked_within_a_limit_on_cpu() {
    let names = || (0..10_000).map(|index| format!("v{index}"));
    let volumes = names().flat_map(|name| {
        let csi = serde_json::json!({"driver": "downward.csi", "readOnly": true, "volumeAttributes": {"from": format!("s{name}")}});
        [serde_json::json!({"name": format!("s{name}"), "secret": {"secretName": "db"}}), serde_json::json!({"name": name, "csi": csi})]
    });
    let mounts = Vec::from_iter(names().map(|name| serde_json::json!({"name": name, "mountPath": name})));
    let spec = serde_json::json!({"volumes": Vec::from_iter(volumes), "containers": [{"name": "main", "volumeMounts": mounts}]});
    let pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/ten-thousand-volumes.json");
    std::fs::write(file, pod.to_string()).unwrap();
    let limited = ["-c", r#"ulimit -t 60; "$0" check "$1""#, env!("CARGO_BIN_EXE_downward-csi"), file];
    let output = std::process::Command::new("sh").args(limited).output().unwrap();
    assert_eq!(
        (output.status.code(), String::from_utf8_lossy(&output.stdout).matches("refresh:").count()),
        (Some(0), 10_000)
    );
}
