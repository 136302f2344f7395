//! Volumes in pods that use Kubernetes' newer ways of running containers.

use sanity_tests::*;

#[test]
fn a_pod_in_a_user_namespace_follows_a_rotation_needs_kubernetes_1_33_needs_containerd_2() {
    let ns = Namespace::with_objects("userns", &["db"]);
    let user = json!({"runAsUser": 1000, "runAsGroup": 1000});
    let spec = PodSpec::new("pod")
        .cells("db", &[("mode", "0400")])
        .with_spec(json!({"hostUsers": false, "hostNetwork": false, "securityContext": user}));
    let pod = ns.run(&spec);
    let id_map = std::fs::read_to_string(format!("/proc/{}/uid_map", pod.main().pid)).unwrap();
    assert_ne!(id_map.split_whitespace().nth(1), Some("0"), "the pod has the node's own users");

    // Only the owner may read these files, so the container's user can do so only if their owner is mapped too.
    let read_in_pod = || {
        CELLS.map(|cell| {
            let file = format!("/{}/{}", cell.name(), cell.kind.path("db", "key"));
            let output = pod.exec(&format!("stat -Lc '%a %u' {file} && cat {file}")).unwrap();
            output.strip_prefix("400 1000\n").unwrap_or_else(|| panic!("{file}: {output}")).to_owned()
        })
    };
    assert_eq!(read_in_pod(), ["v1"; 6]);

    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");
    assert_eq!(read_in_pod(), by_mode("v1", "v2", "v1"));
    pod.restart();
    assert_eq!(read_in_pod(), by_mode("v2", "v2", "v1"));
}

#[test]
fn a_restart_of_all_containers_gives_each_the_newest_snapshot_needs_kubernetes_1_36() {
    let ns = Namespace::with_objects("restart-all", &["db"]);
    let killed = json!({"operator": "In", "values": [137]});
    let rule = json!({"action": "RestartAllContainers", "exitCodes": killed});
    let mut spec = PodSpec::new("pod")
        .cells("db", &[])
        .any_volume("seen", json!({"emptyDir": {}}))
        .container("trigger")
        .with_container(json!({"restartPolicy": "Always", "restartPolicyRules": [rule]}));
    let mut init = spec.0["spec"]["containers"][0].clone();
    let record = "cat /onrestart-secrets/secrets/db/key >>/seen/init";
    merge(&mut init, json!({"name": "init", "command": ["sh", "-c", record]}));
    spec.0["spec"]["initContainers"] = json!([init]);
    let pod = ns.run(&spec);
    let names = ["main", "trigger"];
    let old = names.map(|name| pod.container(name));

    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");
    for container in &old {
        assert_eq!(container.cells().values("db"), by_mode("v1", "v2", "v1"));
    }

    pod.container("trigger").kill();
    for (name, old) in names.into_iter().zip(old) {
        let new = eventually(&format!("{name} has restarted"), || pod.running(name).filter(|new| new.id != old.id));
        assert_eq!(new.cells().values("db"), by_mode("v2", "v2", "v1"), "{name}");
    }
    assert_eq!(pod.main().text("/seen/init"), "v1v2", "what each run of the init container read");
}
