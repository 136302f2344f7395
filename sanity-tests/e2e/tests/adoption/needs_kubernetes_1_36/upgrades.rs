//! Ordinary Helm commands must never leave the pods without a working driver.

use sanity_tests::*;

use super::settings::{Witnesses, restore_afterwards};
use crate::support::*;

const NODES: [Node; 2] = [NODE_1, NODE_2];

fn helm(command: &str, flags: &[&str]) -> Result<String, String> {
    let chart = std::env::var("DRIVER_CHART").unwrap_or(node::repository().join("deploy/chart").display().to_string());
    let chart = Vec::from_iter((command == "upgrade").then_some(&*chart));
    node::try_run(&[&["helm", command, "downward-csi"], &chart[..], &["-n", driver::NAMESPACE], flags].concat(), "")
}

#[test]
fn an_upgrade_that_forgets_the_values_is_refused_with_the_command() {
    let _cluster = shared_cluster();
    let refusal = helm("upgrade", &["--set", "log.level=debug", "--dry-run=server"]).unwrap_err();
    assert!(refusal.contains("nodeIdentity is true") && refusal.contains("--reset-then-reuse-values"), "{refusal}");
    helm("upgrade", &["--reset-then-reuse-values", "--set", "log.level=debug", "--dry-run=server"]).unwrap();
}

#[test]
fn pods_start_and_rotate_through_an_upgrade_to_a_missing_image_and_to_a_good_one() {
    let _cluster = whole_cluster();
    let _restore = restore_afterwards();
    let (witnesses, ns) = (Witnesses::start(), namespace("upgraded"));
    let adopted_pods = NODES.map(|node| ns.run(&labelled(node.name, "live").on(node)));
    let mut round = 1;
    let mut rotate_and_start_pods = || {
        witnesses.rotate_and_start_pods();
        round += 1;
        let value = format!("v{round}");
        ns.put(SECRET, "db", &[("key", &value)]);
        in_parallel(&adopted_pods, |pod| {
            pod.main().wait_for("db/key", &value);
            let new = ns.run(&labelled(&format!("{}-{value}", pod.name), "live").on(pod.node()));
            assert!(new.object().to_string().contains("node.downward.csi") && new.target("db").text("key") == value);
            new.delete();
        });
    };
    let drivers = || NODES.map(|node| driver::pod_on(node).uid);
    let before = drivers();

    let missing = "image.tag=no-such-tag,image.pullPolicy=Never,maxUnavailable=2";
    helm("upgrade", &["--reset-then-reuse-values", "--set", missing]).unwrap();
    for node in NODES {
        eventually("the new pod has failed", || {
            driver::pods_on(node).iter().any(|pod| pod.object().to_string().contains("ErrImageNeverPull"))
        });
    }
    rotate_and_start_pods();
    assert_eq!(drivers(), before);
    ns.cli("holders secret/db --allow-delivered --wait").exits(0);

    meanwhile(&mut rotate_and_start_pods, || node::cluster(&["install", "--set", "nodeIdentity=true,log.format=json"]));
    rotate_and_start_pods();
    for node in NODES {
        assert!(driver::pod_on(node).logs().contains("standing by"), "{node:?} was left without a driver");
    }
}

#[test]
fn an_uninstall_is_refused_while_pods_need_the_driver_and_nothing_is_adopted_without_it() {
    let _cluster = whole_cluster();
    let _restore = restore_afterwards();
    // If an earlier test has removed the policies, the API server's cache of DaemonSets has stopped: kubernetes#130887.
    drop(node::hold("apiserver"));
    let ns = labelled_namespace("uninstall", "live");
    let pod = ns.run(&labelled("web", "live"));
    let refusal = helm("uninstall", &[]).unwrap_err();
    assert!(refusal.contains(&format!("{}/web", ns.name)), "{refusal}");
    assert_eq!(api::find("/apis/rbac.authorization.k8s.io/v1/clusterroles/downward-csi-uninstall"), None);
    ns.put(SECRET, "db", &[("key", "v2")]);
    pod.main().wait_for("db/key", "v2");

    // Helm now considers the release half uninstalled. This is the fix that the manual gives.
    let history: Value = serde_json::from_str(&helm("history", &["-o", "json"]).unwrap()).unwrap();
    helm("rollback", &[&history.as_array().unwrap().last().unwrap()["revision"].to_string()]).unwrap();
    helm("upgrade", &["--reset-then-reuse-values", "--dry-run=server"]).unwrap();

    // Delete only the DaemonSet and leave the policies, as `kubectl delete -f` with the wrong plain manifest would.
    pod.delete();
    pod.wait_until_gone();
    eventually("no pod needs the driver", || node::try_run(&[Rig::binary().to_str().unwrap(), "unused"], ""));
    kubectl(driver::NAMESPACE, &["delete", "daemonset", "downward-csi"], "");
    wait_for_policy(&ns, false);
    assert_eq!(volumes(&admit(&ns, &PodSpec::new("web").annotation("env.downward.csi/A", "a"))), [Value::Null; 0]);
    helm("uninstall", &["--wait"]).unwrap();
}
