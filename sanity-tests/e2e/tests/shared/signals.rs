//! The annotation `signal.downward.csi/CONTAINER`.

use sanity_tests::*;

const MAIN: &str = "signal.downward.csi/main";
const LIVE: [(&str, &str); 2] = [("secrets", "db"), ("refresh", "live")];

fn listening(name: &str) -> PodSpec {
    PodSpec::new(name).volume("v", &LIVE).listening().annotation(MAIN, "SIGHUP")
}

fn rotate(ns: &Namespace, value: &str) {
    ns.put(SECRET, "db", &[("key", value)]);
}

/// Writes the Secret `db` with a new key and a certificate for `name`.
fn renew_certificate(ns: &Namespace, name: &str) {
    let directory = tempfile::tempdir().unwrap();
    let script = "cd $0; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 \
                  -keyout tls.key -out tls.crt";
    node::run(&["sh", "-ec", script, directory.path().to_str().unwrap(), name]);
    let files = Files::new(directory.path());
    ns.put(SECRET, "db", &["tls.key", "tls.crt"].map(|key| (key, files.bytes(key))));
}

#[test]
fn nginx_serves_its_renewed_certificate_with_no_restart_and_no_sidecar() {
    let ns = Namespace::with_objects("signal-nginx", &["db"]);
    renew_certificate(&ns, "first");
    let config = "daemon off; user root root; pid /nginx.pid; error_log stderr; events {}
        http { access_log off; server { listen 443 ssl; ssl_certificate /tls/tls.crt; ssl_certificate_key /tls/tls.key; } }";
    ns.put(CONFIG_MAP, "nginx", &[("nginx.conf", config), ("group", "root:x:0:")]);
    let spec = PodSpec::new("web")
        .any_volume("tls", json!({"secret": {"secretName": "db"}}))
        .behind_from("tls", &[("refresh", "live")])
        .any_volume("config", json!({"configMap": {"name": "nginx"}}))
        .sub_path("config", "group", "/etc/group")
        .any_volume("temp", json!({"emptyDir": {}}))
        .mount(json!({"name": "temp", "mountPath": "/var/lib/nginx"}))
        .with_container(json!({"image": node::examples_image(), "command": ["nginx", "-c", "/config/nginx.conf"]}))
        .with_spec(json!({"hostNetwork": false}));
    let pod = ns.run(&spec.annotation(MAIN, "SIGHUP"));
    let container = pod.main();
    let address = eventually("the pod has an address", || pod.object()["status"]["podIP"].as_str().map(str::to_owned));
    let serves = |name: &str| {
        let hello = node::try_run(&["openssl", "s_client", "-connect", &format!("{address}:443")], "")?;
        let subject = hello.lines().find(|line| line.starts_with("subject=")).unwrap_or_default();
        subject.ends_with(name).then_some(()).ok_or(subject.to_owned())
    };
    eventually("nginx serves the first certificate", || serves("first"));
    for name in ["second", "third"] {
        renew_certificate(&ns, name);
        eventually("nginx serves the renewed certificate", || serves(name));
    }
    assert_eq!(pod.main().id, container.id);
}

#[test]
fn only_the_main_process_of_a_named_container_is_signalled_and_only_after_a_change() {
    in_parallel([json!({}), json!({"shareProcessNamespace": true}), json!({"hostPID": true})], |sharing| {
        let ns = Namespace::with_objects("signal-only", &["db"]);
        let spec = listening("web").container("unnamed").container("second").with_spec(sharing);
        let pod = ns.run(&spec.annotation("signal.downward.csi/second", "sigusr2"));
        let [main, unnamed, second] = ["main", "unnamed", "second"].map(|name| pod.listener(name));
        // The thread ends with the pod, which is deleted even if this test fails.
        let for_exec = pod.clone();
        std::thread::spawn(move || for_exec.exec_listener("main"));
        eventually("the command listens", || main.exists("listens-exec"));

        for (count, value) in [(1, "v2"), (2, "v3")] {
            api::patch(&ns.path("v1", "secrets/db"), &json!({"metadata": {"labels": {"changes-no-byte": value}}}));
            rotate(&ns, value);
            eventually("both are signalled", || main.signals().len() >= count && second.signals().len() >= count);
        }
        assert_eq!(main.signals(), ["main HUP v2", "main HUP v3"]);
        assert_eq!(second.signals(), ["main USR2 v2", "main USR2 v3"]);
        assert_eq!(unnamed.signals(), [""; 0]);
        assert_eq!(pod.driver_events(), [Value::Null; 0]);
    });
}

#[test]
fn soak_a_container_that_exits_as_its_volume_changes_costs_no_other_process_a_signal() {
    let ns = Namespace::with_objects("signal-exit", &["db"]);
    let pod = ns.run(&listening("web").container("unnamed").with_spec(json!({"shareProcessNamespace": true})));
    let unnamed = pod.listener("unnamed");
    for round in 0..count(3, 30) {
        pod.listener("main");
        std::thread::scope(|scope| {
            scope.spawn(|| rotate(&ns, &format!("while-it-exits-{round}")));
            pod.restart();
        });
    }
    let main = pod.listener("main");
    rotate(&ns, "last");
    eventually("the last run is signalled", || main.signals().contains(&"main HUP last".to_owned()));
    assert_eq!(unnamed.signals(), [""; 0]);
}

#[test]
fn a_signal_waits_until_the_container_counts_as_started() {
    let ns = Namespace::with_objects("signal-started", &["db"]);
    let probe = json!({"exec": {"command": ["test", "-e", "/go"]}, "periodSeconds": 1, "failureThreshold": 600});
    let spec = listening("web").container("slow").with_container(json!({"startupProbe": probe}));
    let pod = ns.run(&spec.annotation("signal.downward.csi/slow", "SIGUSR1"));
    let [main, slow] = ["main", "slow"].map(|name| pod.listener(name));
    for value in ["v2", "v3"] {
        rotate(&ns, value);
        eventually("the started container is signalled", || main.signals().contains(&format!("main HUP {value}")));
    }
    assert_eq!(slow.signals(), [""; 0]);
    std::fs::write(slow.path("go"), "").unwrap();
    eventually_eq("the two changes share one signal", ["main USR1 v3"], || slow.signals());
}

#[test]
fn every_member_of_a_shared_tmpfs_is_signalled() {
    let ns = Namespace::with_objects("signal-shared", &["db"]);
    let shared = [LIVE.as_slice(), &[("shared", "true")]].concat();
    let spec = |name| PodSpec::new(name).volume("v", &shared).listening().annotation(MAIN, "SIGHUP");
    let mut members = ["a", "b"].map(|name| ns.run(&spec(name)).listener("main")).to_vec();
    rotate(&ns, "v2");
    members.iter().for_each(|member| eventually_eq("it is signalled", ["main HUP v2"], || member.signals()));

    members.push(ns.run(&spec("late")).listener("main"));
    let device = |member: &Container| std::os::unix::fs::MetadataExt::dev(&member.metadata("v"));
    assert!(members.iter().all(|member| device(member) == device(&members[0])), "they share one tmpfs");
    rotate(&ns, "v3");
    for member in &members {
        eventually("it is signalled", || member.signals().contains(&"main HUP v3".to_owned()));
    }
    assert_eq!(members[2].signals(), ["main HUP v3"], "its first snapshot was the group's second");
}

#[test]
fn an_annotation_that_cannot_work_is_a_warning_and_spoils_no_other() {
    let ns = Namespace::with_objects("signal-invalid", &["db"]);
    let spec = listening("web").container("killed").container("frozen").with_container(json!({"volumeMounts": []}));
    let spec = spec.volume("other", &[("secrets", "db")]).annotation("signal.downward.csi/killed", "SIGKILL");
    let spec =
        spec.annotation("signal.downward.csi/nobody", "SIGHUP").annotation("signal.downward.csi/frozen", "SIGHUP");
    let pod = ns.run(&spec);
    let faults = ["killed\" has an unsupported signal", "nobody\" does not name a container", "frozen\" has no effect"];
    pod.wait_for_event("SignalInvalid", &faults);
    let [main, killed] = ["main", "killed"].map(|name| pod.listener(name));
    rotate(&ns, "v2");
    eventually_eq("the good one works", ["main HUP v2"], || main.signals());
    assert_eq!(killed.signals(), [""; 0]);
    let types: Vec<_> = pod.driver_events().iter().map(|event| api::text(&event["type"])).collect();
    assert_eq!(types, ["Warning"], "one Event for the pod, though it has two volumes");
}
