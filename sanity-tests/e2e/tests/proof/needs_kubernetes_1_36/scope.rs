//! `holders` with several objects, with no object and across all namespaces; `restart` by a user who cannot read the
//! Secret; and the command `volumes`.

use super::*;

#[test]
fn a_wide_question_prints_only_what_is_not_current() {
    let _shared = shared_cluster();
    let [shop, other] = ["shop", "other"].map(namespace);
    shop.put(CONFIG_MAP, "settings", &[("level", "info")]);
    let both = with_env("web").any_volume("settings", json!({"configMap": {"name": "settings"}}));
    in_parallel([(&shop, both), (&other, with_env("web"))], |(ns, spec)| {
        run(ns, &spec.with_spec(json!({"automountServiceAccountToken": true})))
    });
    holders(&shop, "").exits(0);
    assert_eq!(shop.cli("holders").exits(0).out, "2 current, and none in any other state.\n");
    write(&other, "v2", "o1");
    write(&shop, "v2", "o1");
    let named = holders(&shop, "secret/db cm/settings").exits(1);
    assert_eq!(named.columns(&["object", "state"]), ["configmap/settings current", "secret/db old"]);
    let table = "OBJECT     WORKLOAD  POD  CONTAINER  THROUGH  STATE\n\
                 secret/db  pod/web   web  main       env      old\n1 current, not shown.\n";
    eventually_eq("the table is as in the manual", table, || shop.cli("holders").exits(1).out);

    for line in ["holders -A -o json", "holders secret/db --all-namespaces -o json"] {
        eventually_eq("both are listed", [&other, &shop].map(|ns| format!("{} secret/db old", ns.name)), || {
            let mut rows = shop.cli(line).exits(1).columns(&["namespace", "object", "state"]);
            rows.retain(|row| row.starts_with(&shop.name) || row.starts_with(&other.name));
            rows
        });
    }
    namespace("empty").cli("holders").exits(2).says("there is no pod");
}

#[test]
fn a_pipeline_proves_a_rotation_without_being_able_to_read_the_secret() {
    let _shared = shared_cluster();
    let ns = namespace("pipeline");
    run_as("Deployment", &ns, &with_env("web").any_volume("db", secret("db")));
    write(&ns, "v2", "o1");
    let user = User::new(&ns);
    for words in
        ["list pods", "list replicasets.apps", "The Role downward-csi-viewer", "patch deployments.apps", "patch pods"]
    {
        user.follow_advice("restart secret/db", words);
    }
    eventually_eq("the last Role applies", 0, || user.run("restart secret/db --trial 2s").code);
    assert!(!ns.can("user", "get", SECRET, "db"));
    assert_eq!(pod_of(&ns, "web").main().variables()["KEY"], "v2");
}

#[test]
fn volumes_says_what_is_on_the_driver_and_why_the_rest_is_not() {
    let _shared = shared_cluster();
    let ns = namespace("volumes");
    let spec = with_volume("adopted").any_volume("kept", secret("db")).annotation("adopt.downward.csi/kept", "none");
    let spec = spec.any_volume("expression", secret("db")).any_volume("scratch", json!({"emptyDir": {}}));
    let spec = spec.mount(json!({"name": "expression", "subPathExpr": "key", "mountPath": "/key"}));
    ns.start(&adopt(&ns, spec.with_spec(json!({"automountServiceAccountToken": true})), "onRestart"));
    ns.start(&with_volume("bare"));
    run_as("Deployment", &ns, &with_volume("early").with_spec(json!({"hostNetwork": false})));
    let rows = |flags: &str| {
        let document: Value = serde_json::from_str(&ns.cli(&format!("volumes -o json{flags}")).exits(0).out).unwrap();
        let own = document["volumes"].as_array().unwrap().iter().filter(|row| row["namespace"] == ns.name);
        let line = |row: &Value| {
            ["volume", "servedBy", "refresh", "reason"].map(|field| row[field].as_str().unwrap_or("-")).join(" ")
        };
        Vec::from_iter(own.map(line))
    };
    let expected = [
        "db driver onRestart -",
        "kept kubelet - the annotation adopt.downward.csi/kept is none",
        "expression kubelet - it is mounted with subPathExpr",
        "kubelet - the driver cannot serve \"serviceAccountToken\"",
        "db kubelet - a hostNetwork pod",
        "db kubelet - neither the pod nor its namespace has the label",
    ];
    for found in [rows(""), rows(" -A")] {
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(|(row, it)| row.contains(it)),
            "{found:#?}"
        );
    }
    adoption::label_namespace(&ns, "live");
    ns.cli("volumes").exits(0).says("driver (onRestart)").says("it was not adopted when the pod was made");
}
