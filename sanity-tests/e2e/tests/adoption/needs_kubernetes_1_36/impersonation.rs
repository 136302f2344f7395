//! What a driver with `nodeIdentity` says when it cannot act as its node.

use std::fs;

use sanity_tests::*;

const TURNED_OFF: &str = "has constrained impersonation turned off";
const FIX: &str = "--feature-gates=ConstrainedImpersonation=true";

/// A second API server for the cluster's etcd, with the feature gate off. Restarting the first one with that flag would
/// hold up every other test.
fn api_server_without_the_feature() -> Server {
    let pid = Files::new(node::state()).text("apiserver.pid");
    let command = fs::read_to_string(format!("/proc/{}/cmdline", pid.trim())).unwrap();
    Server::start("", |config, port| {
        let in_state = ["env".to_owned(), format!("--chdir={}", node::state().display())];
        let changes = [
            "--feature-gates=ConstrainedImpersonation=false".to_owned(),
            "--endpoint-reconciler-type=none".to_owned(),
            "--bind-address=127.0.0.1".to_owned(),
            format!("--secure-port={port}"),
            format!("--audit-log-path={config}.audit"),
        ];
        in_state.into_iter().chain(command.split_terminator('\0').map(str::to_owned)).chain(changes).collect()
    })
}

/// Starts the driver, which must serve whatever state the API server is in. Once the log has these words, kills the
/// driver, and returns its log and the output of its readiness probe.
fn run_until(rig: &Rig, words: &str) -> (String, String) {
    let earlier = rig.logs().len();
    rig.serve();
    let log = eventually(&format!("the log says {words:?}"), || {
        let log = rig.logs().split_off(earlier);
        if log.contains(words) { Ok(log) } else { Err(log) }
    });
    let probe = Ran::of(rig.command().args(["probe", "--ready"])).exits(1);
    rig.kill();
    (log, probe.out + &probe.err)
}

#[test]
fn a_driver_tells_a_feature_gate_that_is_off_from_an_outage_and_from_a_missing_permission() {
    let _cluster = shared_cluster();
    let server = api_server_without_the_feature();
    let mut rig = Rig::new(&[]);
    rig.use_server(&format!("https://127.0.0.1:{}", server.port));
    let (log, probe) = run_until(&rig, "ERROR");
    for text in [log, probe] {
        assert!(text.contains(TURNED_OFF) && text.contains(FIX), "{text}");
    }
    rig.flags = vec!["--node-identity=transition".to_owned()];
    run_until(&rig, TURNED_OFF);
    rig.flags.clear();

    drop(server);
    let (log, probe) = run_until(&rig, "out of reach");
    assert!(!log.contains("act as its node") && probe.contains("has not yet been able to watch"), "{log}{probe}");

    let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    for binding in api::list(bindings).iter().filter(|binding| binding["subjects"][0]["name"] == rig.node) {
        api::delete(&format!("{bindings}/{}", api::text(&binding["metadata"]["name"])));
    }
    eventually("the driver's role is gone", || {
        !api::can("default", &rig.node, &json!({"verb": "create", "resource": "events"}))
    });
    rig.use_server("https://127.0.0.1:443");
    let (log, probe) = run_until(&rig, "ERROR");
    for text in [log, probe] {
        assert!(text.contains("the chart's ClusterRole") && !text.contains(TURNED_OFF), "{text}");
    }
}
