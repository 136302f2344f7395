//! The chart's values, and the pods that it admits.

use sanity_tests::*;

fn render(values: &[&str]) -> Result<String, String> {
    let script = node::repository().join("deploy/render").display().to_string();
    let sets = values.iter().flat_map(|value| ["--set", value]);
    node::try_run(&[script.as_str()].into_iter().chain(sets).collect::<Vec<_>>(), "")
}

#[test]
fn bad_values_are_refused_by_name() {
    for (value, named) in [
        ("kubletDir=/data/kubelet", "kubletDir"),
        ("kubeletDir=data/kubelet", "kubeletDir"),
        ("probes.mode=tcp", "mode"),
        ("resources.limits.memory=1Gi", "limits"),
        ("topology.extraLabels={*}", "extraLabels"),
        ("owners.extraRules[0].apiGroups={*},owners.extraRules[0].resources={*}", "Secrets"),
        ("owners.extraRules[0].apiGroups[0]=,owners.extraRules[0].resources={secrets}", "Secrets"),
        (
            "owners.extraRules[0].apiGroups={a.io},owners.extraRules[0].resources={b},owners.extraRules[0].verbs={list}",
            "verbs",
        ),
    ] {
        let refusal = render(&[value]).expect_err(value);
        assert!(refusal.contains(named), "{value}: {refusal}");
    }
}

#[test]
fn the_api_server_accepts_the_optional_parts() {
    let manifests = render(&[
        "env.HTTPS_PROXY=http://proxy.example.com:3128",
        "image.tag=20240101",
        "kubeletDir=/var/lib/k0s/kubelet/",
        "networkPolicy.enabled=true,networkPolicy.from[0].podSelector.matchLabels.app=prometheus",
        "owners.extraRules[0].apiGroups={argoproj.io},owners.extraRules[0].resources={rollouts}",
        "selinuxContext=system_u:object_r:container_file_t:s0",
    ]);
    let apply = ["kubectl", "apply", "--server-side", "--force-conflicts", "--dry-run=server", "-o=json", "-f-"];
    let applied = node::try_run(&apply, &manifests.unwrap()).unwrap();
    for expected in [
        r#""value": "http://proxy.example.com:3128""#,
        r#""image": "localhost/downward-csi:20240101""#,
        r#""mountPath": "/var/lib/k0s/kubelet""#,
        r#""app": "prometheus""#,
        r#""rollouts""#,
        "--selinux-context=system_u:object_r:container_file_t:s0",
    ] {
        assert!(applied.contains(expected), "no {expected} in {applied}");
    }
}

#[test]
fn a_restricted_pod_reads_its_volume() {
    let ns = Namespace::new("restricted");
    let level = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    api::patch(&format!("/api/v1/namespaces/{}", ns.name), &level);
    ns.put(SECRET, "db", &[("key", "v1")]);
    ns.allow(ACCOUNT, SECRET, &["db"]);
    let spec = PodSpec::new("web").volume("v", &[("secrets", "db"), ("topology", "zone"), ("mode", "0400")]);
    eventually("the level is enforced", || {
        api::request("POST", &ns.path("v1", "pods?dryRun=All"), &spec.0)
            .is_err_and(|e| e.message.contains("restricted"))
    });

    let user = json!({"runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}});
    let no_privilege = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let pod = ns.run(
        &spec
            .with_spec(json!({"hostNetwork": false, "securityContext": user}))
            .with_container(json!({"securityContext": no_privilege})),
    );
    assert_eq!(pod.exec("id -u; cat /v/secrets/db/key /v/topology/zone").unwrap(), "1000\nv1z1");
}
