//! Every file in `deploy/examples`, applied as its README says.

use std::os::unix::fs::MetadataExt;

use sanity_tests::*;

/// Makes each row into a test that hands the example's text to the function, and lists the files in `TESTED`.
/// One row gives both, so a file cannot count as tested unless a test runs it.
macro_rules! test_each_example {
    ($($file:literal => $test:ident),+ $(,)?) => {
        const TESTED: &[&str] = &[$($file),+];

        mod applied {$(
            #[test]
            fn $test() {
                super::$test(&super::example($file));
            }
        )+}
    };
}

test_each_example!(
    "admission-policy.yaml" => the_admission_policy_limits_the_driver_and_owners_by_namespace_needs_kubernetes_1_30,
    "broker.yaml" => a_broker_advertises_its_nodes_address_and_rack,
    "daemonset-owner.yaml" => a_daemon_set_pod_creates_an_object_that_goes_with_the_daemon_set,
    "environment.yaml" => a_program_with_no_shell_gets_owners_and_topology_needs_kubernetes_1_35,
    "environment-shell.yaml" => a_program_gets_owners_and_topology_in_its_environment,
    "matched-pair.yaml" => a_key_and_its_certificate_change_together,
    "postgresql.yaml" => postgresql_starts_with_tls_as_a_non_root_user,
    "rack-aware.yaml" => a_database_gets_its_rack_and_locality,
    "shared-secret.yaml" => many_pods_hold_one_copy_of_a_large_secret,
    "telemetry.yaml" => one_annotation_gives_telemetry_its_deployment_and_zone_needs_kubernetes_1_35,
    "template.yaml" => a_spring_file_is_filled_in_and_keeps_its_own_placeholders,
    "zone-aware-values.yaml" => a_charts_pod_annotations_give_the_zone_needs_kubernetes_1_35,
);

/// The text of an example, adjusted for what the test cluster lacks: public images, and DNS outside the node's own
/// network.
fn example(name: &str) -> String {
    let mut text = std::fs::read_to_string(node::repository().join("deploy/examples").join(name)).unwrap();
    for image in ["postgres:15", "curlimages/curl:8.11.1"] {
        if text.contains(image) {
            text = text.replace(image, node::examples_image());
        }
    }
    text.replace("busybox:1.37", "localhost/busybox:1").replace(
        "      serviceAccountName: node-report",
        "      serviceAccountName: node-report\n      hostNetwork: true",
    )
}

fn kubectl(ns: &Namespace, arguments: &[&str], input: &str) -> String {
    node::try_run(&[&["kubectl", "-n", &ns.name], arguments].concat(), input).unwrap()
}

fn roles(manifest: &str) -> String {
    node::try_run(&[Rig::binary().to_str().unwrap(), "check", "--rbac", "--allow-facts=top:replicas"], manifest)
        .unwrap()
}

/// Applies the Roles and then the manifest, and returns the pod that runs on the real node.
fn apply(ns: &Namespace, roles: &str, manifest: &str, app: &str) -> Pod {
    // A pod that names no account is refused until Kubernetes has created the account `default`.
    eventually("the default account exists", || api::find(&ns.path("v1", "serviceaccounts/default")));
    kubectl(ns, &["apply", "-f", "-"], roles);
    kubectl(ns, &["apply", "-f", "-"], manifest);
    pod_of(ns, app)
}

fn pod_of(ns: &Namespace, app: &str) -> Pod {
    eventually("the pod is on the node", || {
        ns.pods(&format!("app={app}")).into_iter().find(|pod| pod.object()["spec"]["nodeName"] == node::NAME)
    })
}

fn run(ns: &Namespace, app: &str, manifest: &str) -> Pod {
    let pod = apply(ns, &roles(manifest), manifest, app);
    pod.main();
    pod
}

fn wait_for_logs(pod: &Pod, lines: &[&str]) {
    eventually(&format!("the log has {lines:?}"), || {
        let log =
            api::request("GET", &format!("{}/log", pod.path()), &Value::Null).map_err(|error| error.to_string())?;
        let has = |line: &&str| log.as_str().is_some_and(|log| log.lines().any(|found| found == *line));
        if lines.iter().all(has) { Ok(()) } else { Err(log.to_string()) }
    });
}

/// Runs the README's commands that make the Secrets of postgresql.yaml.
fn make_postgresql_secrets(ns: &Namespace) {
    let readme = std::fs::read_to_string(node::repository().join("deploy/examples/README.md")).unwrap();
    let commands =
        readme.split("```sh\n").find(|block| block.starts_with("openssl")).unwrap().split("```").next().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let script =
        format!("cd {:?}; kubectl() {{ command kubectl -n {} \"$@\"; }}\n{commands}", directory.path(), ns.name);
    node::run(&["sh", "-ec", &script]);
}

#[test]
fn every_example_has_a_test() {
    let mut untested = Files::new(node::repository().join("deploy/examples")).list("");
    // The program `gitops` tests the files in `argocd`. `disruptive` tests `shards.yaml`, which needs a chart value.
    untested.retain(|name| {
        !["README.md", "argocd", "shards.yaml"].contains(&name.as_str()) && !TESTED.contains(&name.as_str())
    });
    assert!(untested.is_empty(), "add a row to `test_each_example!` for each of {untested:?}");
}

fn a_daemon_set_pod_creates_an_object_that_goes_with_the_daemon_set(manifest: &str) {
    let ns = Namespace::new("example-daemon");
    let first = run(&ns, "node-report", manifest);
    let (report, daemon_set) =
        (ns.path("v1", "configmaps/report-node-1"), ns.path("apps/v1", "daemonsets/node-report"));
    let created = eventually("the pod creates its ConfigMap", || api::find(&report));
    assert_eq!(created["data"], json!({"zone": "z1"}));
    assert_eq!(created["metadata"]["ownerReferences"][0]["uid"], api::get(&daemon_set)["metadata"]["uid"]);

    first.delete();
    wait_for_logs(&pod_of(&ns, "node-report"), &["the API server answered 409"]);
    assert_eq!(api::get(&report), created);
    api::delete(&daemon_set);
    eventually("the ConfigMap is collected", || api::find(&report).is_none());
}

fn a_broker_advertises_its_nodes_address_and_rack(manifest: &str) {
    let ns = Namespace::new("example-broker");
    let lines = ["node.id=0", "advertised.listeners=PLAINTEXT://10.200.0.1:30092", "broker.rack=z1"];
    wait_for_logs(&run(&ns, "broker", manifest), &lines);
}

fn one_annotation_gives_telemetry_its_deployment_and_zone_needs_kubernetes_1_35(manifest: &str) {
    let ns = Namespace::new("example-otel");
    let converted = node::try_run(&[Rig::binary().to_str().unwrap(), "convert"], manifest).unwrap();
    let lines = ["k8s.deployment.name=telemetry", "k8s.node.name=node-1", "cloud.availability_zone=z1"];
    wait_for_logs(&run(&ns, "telemetry", &converted), &lines);
}

fn many_pods_hold_one_copy_of_a_large_secret(manifest: &str) {
    let ns = Namespace::new("example-shared");
    run(&ns, "shared-secret", manifest);
    let pods = eventually("every pod exists", || Some(ns.pods("app=shared-secret")).filter(|pods| pods.len() == 3));
    let value = "x".repeat(500 << 10);
    ns.put(SECRET, "bundle", &[("bundle.pem", &value)]);
    let files = Vec::from_iter(pods.iter().map(|pod| {
        pod.main().wait_for("/bundle/bundle.pem", &value);
        let file = pod.main().metadata("/bundle/bundle.pem");
        (file.dev(), file.ino())
    }));
    assert_eq!(files, [files[0]; 3]);
}

fn a_database_gets_its_rack_and_locality(manifest: &str) {
    let ns = Namespace::new("example-rack");
    wait_for_logs(&run(&ns, "rack-aware", manifest), &["broker.rack=z1", "region=r1,zone=z1"]);
}

fn a_program_with_no_shell_gets_owners_and_topology_needs_kubernetes_1_35(manifest: &str) {
    prints_owners_and_topology("environment", manifest);
}

fn a_program_gets_owners_and_topology_in_its_environment(manifest: &str) {
    prints_owners_and_topology("environment-shell", manifest);
}

fn prints_owners_and_topology(app: &str, manifest: &str) {
    let ns = Namespace::new("example-env");
    let pod = run(&ns, app, manifest);
    let uid = api::text(&api::get(&ns.path("apps/v1", &format!("deployments/{app}")))["metadata"]["uid"]);
    let [uid, name] = [format!("OWNER_UID={uid}"), format!("OWNER_NAME={app}")];
    wait_for_logs(&pod, &["OWNER_KIND=Deployment", &name, &uid, "NODE_NAME=node-1", "ZONE=z1", "REGION=r1"]);
}

fn a_charts_pod_annotations_give_the_zone_needs_kubernetes_1_35(values: &str) {
    let ns = Namespace::new("example-zone");
    let chart = tempfile::tempdir().unwrap();
    let mut workload = PodSpec::new("kafka").workload("StatefulSet");
    workload["spec"]["template"]["metadata"]["annotations"] = "HERE".into();
    let template = workload.to_string().replace(r#""HERE""#, " {{ toJson .Values.podAnnotations }} ");
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("templates/kafka.yaml"), template).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: kafka, version: 1.0.0}").unwrap();

    let rendered =
        node::try_run(&["helm", "template", "kafka", chart.path().to_str().unwrap(), "-f-"], values).unwrap();
    let converted =
        node::try_run(&[Rig::binary().to_str().unwrap(), "convert", "--refresh", "none"], &rendered).unwrap();
    assert_eq!(run(&ns, "kafka", &converted).main().variables()["KAFKA_BROKER_RACK"], "z1");
}

fn a_spring_file_is_filled_in_and_keeps_its_own_placeholders(manifest: &str) {
    let ns = Namespace::new("example-template");
    let expected = r#"server:
  port: ${PORT:8080}
spring:
  application.name: shop
  datasource:
    url: jdbc:postgresql://db.z1.example.com/${spring.application.name}
    password: "placeholder"
management.metrics.tags.pod: template
"#;
    assert_eq!(run(&ns, "template", manifest).main().text("/config/application.yml"), expected);
}

fn postgresql_starts_with_tls_as_a_non_root_user(manifest: &str) {
    let ns = Namespace::new("example-pg");
    make_postgresql_secrets(&ns);
    let pod = run(&ns, "postgresql", manifest);
    assert_eq!(pod.exec("id -u; stat -c '%a %u' /config/tls/tls.key").unwrap(), "999\n600 999\n");

    // The client is another pod, which verifies the server's certificate and name.
    let address = eventually("the pod has an address", || pod.object()["status"]["podIP"].as_str().map(str::to_owned));
    ns.allow(ACCOUNT, SECRET, &["pg-tls", "pg-password"]);
    let files = "
        - {path: ca, content: '${secret:pg-tls/tls.crt}'}
        - {path: url, content: 'postgresql://postgres:${secret:pg-password/password|url}@postgresql/?sslrootcert=/v/ca'}";
    let client = PodSpec::new("client").volume("v", &[("files", files)]);
    let client = ns.run(&client.with_container(json!({"image": "localhost/examples:1"})));
    let query = |mode: &str| {
        let sql = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
        client.exec(&format!("psql \"$(cat /v/url)&hostaddr={address}&sslmode={mode}\" -Atc '{sql}'"))
    };
    assert_eq!(eventually("a client connects", || query("verify-full")), "t\n");
    assert!(query("disable").unwrap_err().contains("no encryption"));
}

fn a_key_and_its_certificate_change_together(manifest: &str) {
    let ns = Namespace::new("example-pair");
    let pod = run(&ns, "matched-pair", manifest);
    let pair = || pod.exec("cd /tls/..data && cat tls.key tls.crt").unwrap().replace("placeholder for ", "");
    let write = |name: &str, key: &str, value: &str| {
        let patch = json!({"metadata": {"annotations": {"example.com/issue": "2"}}, "stringData": {key: value}});
        api::patch(&ns.path("v1", &format!("secrets/{name}")), &patch);
    };
    write("web-key", "tls.key", "key 2");
    pod.wait_for_event("RefreshBlocked", &["example.com/issue"]);
    assert_eq!(pair(), "key 1certificate 1");
    write("web-certificate", "tls.crt", "certificate 2");
    pod.main().wait_for("/tls/tls.crt", "certificate 2");
    assert_eq!(pair(), "key 2certificate 2");
}

#[test]
fn removing_any_name_from_a_role_stops_its_pod() {
    let mut cases = Vec::new();
    for file in Files::new(node::repository().join("deploy/examples")).list("") {
        let Some(app) = file.strip_suffix(".yaml") else { continue };
        let manifest = example(&file);
        let roles = roles(&manifest);
        let lists = roles.split("resourceNames:\n").skip(1);
        for name in lists.flat_map(|list| list.lines().map_while(|line| line.strip_prefix("  - "))) {
            let without = roles.replace(&format!("  - {name}\n"), "  - unused\n");
            cases.push((app.to_owned(), manifest.clone(), without, name.to_owned()));
        }
    }
    assert_eq!(cases.len(), 7);
    in_parallel(cases, |(app, manifest, roles, name)| {
        let ns = Namespace::new("example-role");
        for (name, key) in [("pg-tls", "tls.key"), ("pg-password", "password")] {
            ns.put(SECRET, name, &[(key, "x")]);
        }
        let pod = apply(&ns, &roles, &manifest, &app);
        pod.wait_for_event("VolumeWaiting", &["forbidden", &name]);
        assert!(!pod.has_started(), "{app} started without {name}");
    });
}

fn the_admission_policy_limits_the_driver_and_owners_by_namespace_needs_kubernetes_1_30(manifest: &str) {
    let [unlabelled, limited, full] = [None, Some("no-owners"), Some("full")].map(|access| {
        let ns = Namespace::new("example-policy");
        let labels = json!({"example.com/policy": "on", "downward.csi/access": access});
        api::patch(&format!("/api/v1/namespaces/{}", ns.name), &json!({"metadata": {"labels": labels}}));
        ns
    });
    // The binding is narrowed to these namespaces, to spare the other tests.
    let selector = "  matchResources: {namespaceSelector: {matchLabels: {example.com/policy: 'on'}}}\n";
    let policy = format!("{manifest}{selector}");
    kubectl(&full, &["apply", "-f", "-"], &policy);

    let admits = |ns: &Namespace, pod: &PodSpec| match api::request("POST", &ns.path("v1", "pods?dryRun=All"), &pod.0) {
        Ok(_) => true,
        Err(error) if error.message.contains("this namespace may not") => false,
        Err(error) => panic!("{error}"),
    };
    let with =
        |attributes: &[(&str, &str)]| PodSpec::new("p").volume("first", &[("secrets", "s")]).volume("v", attributes);
    eventually("the policy applies", || !admits(&unlabelled, &with(&[])));
    let rows = [
        (PodSpec::new("p"), [true, true]),
        (PodSpec::new("p").any_volume("v", json!({"csi": {"driver": "other.example.com"}})), [true, true]),
        (with(&[("Topology", "zone"), ("mode", "0400")]), [false, true]),
        (with(&[]), [false, false]),
        (with(&[("refresh", "live")]), [false, false]),
        (with(&[("secrets", "s"), ("OWNERS", "chain")]), [false, false]),
        (with(&[("secrets", "s"), (" owners", "chain")]), [false, false]),
        (with(&[("from", "tls"), ("meta", "true")]), [false, true]),
    ];
    let texts = [
        ("files", "[{path: a, content: '${secret:node/top} ${pod:name}'}]", true),
        ("Files", "[{path: a, template: '${configMap:app/a}', uses: 'pod, secret:s'}]", true),
        ("env", r#""A": "${label:zone}\n\"b\"""#, true),
        ("files", "[{path: a, content: '${top:uid}'}]", false),
        ("FILES", "[{path: a, content: '${ Controller :name}'}]", false),
        ("files", "[{path: a, template: '${configMap:app/a}', uses: 'pod, Owners'}]", false),
        ("files", r#"[{path: a, content: "$\x7btop:uid}"}]"#, false),
        ("files", "[{path: a, content: \"${t\\\n  op:uid}\"}]", false),
        ("env", r#"A: "${\tnode:uid}""#, false),
        ("env", "A: ${ownerReferences}", false),
        ("env", "A: ${otel}", false),
        ("files", "[{path: a, template: '${configMap:app/a}', uses: 'pod, OTEL'}]", false),
        ("files", "[{path: a, template: '${configMap:app/a}', uses: top:replicas}]", false),
        ("files", "[{path: otel.yaml, template: '${configMap:otel/otel.yaml}'}]", true),
    ];
    let texts = texts.map(|(name, text, is_allowed)| (with(&[(name, text)]), [false, is_allowed]));
    for (pod, [without, no_owners]) in rows.into_iter().chain(texts) {
        assert_eq!([&unlabelled, &limited, &full].map(|ns| admits(ns, &pod)), [without, no_owners, true], "{}", pod.0);
    }
    kubectl(&full, &["delete", "-f", "-"], &policy);
}
