//! The upgrade from the release at commit 4cf87fc, whose adopted pods have a different layout of volumes and use the
//! name `downward.csi`.

use sanity_tests::adoption::{LABEL, admit, adopted, secret};
use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::{assert_driver_is_from, install_the_release};

fn spec(name: &str, mode: &str) -> PodSpec {
    let item = json!({"secret": {"secretName": "db", "items": [{"key": "key", "path": "secrets/db/key"}]}});
    let mut spec = PodSpec::new(name).any_volume("v", item).any_volume("conf", json!({"configMap": {"name": "db"}}));
    spec = spec.any_volume("part", secret("db")).sub_path("part", "key", "/key").listening();
    spec.0["metadata"]["labels"][LABEL] = mode.into();
    let spec = spec.annotation("env.downward.csi/KEY", "${volume:part/key}");
    if mode == "live" { spec.annotation("signal.downward.csi/main", "HUP") } else { spec }
}

fn values(container: &Container) -> [String; 4] {
    let [whole, conf, part] = ["v/secrets/db/key", "conf/key", "key"].map(|path| container.text(path));
    [whole, conf, part, container.variables()["KEY"].clone()]
}

#[test]
fn pods_that_4cf87fc_adopted_go_on_working_needs_kubernetes_1_36() {
    let _alone = alone();
    let uninstall =
        || drop(node::run(&["helm", "uninstall", "downward-csi", "-n", driver::NAMESPACE, "--no-hooks", "--wait"]));
    install_the_release("4cf87fc", "nodeIdentity=true");
    let _uninstall = Outage::until_dropped(uninstall);
    let ns = Namespace::new("adopted");
    ns.put_both("db", "v1");
    let dry_run = || api::request("POST", &ns.path("v1", "pods?dryRun=All"), &spec("a", "live").0);
    eventually("the policies apply", || dry_run().is_ok_and(|it| adopted(&it).len() == 3));
    let pods = MODES.map(|mode| ns.start(&spec(&mode.to_lowercase(), mode)));
    let containers = pods.each_ref().map(|pod| pod.listener("main"));
    let [on_restart, live, never] = &pods;
    assert_eq!(adopted(&live.object())[0], "v downward-source-0 live");
    let mounts = pods.each_ref().map(Pod::mounts);

    // The old driver goes on serving, and has not registered node.downward.csi.
    let chart = node::repository().join("deploy/chart").display().to_string();
    let upgrade = ["helm", "upgrade", "downward-csi", &chart, "-n", driver::NAMESPACE, "--reset-then-reuse-values"];
    node::run(&[&upgrade[..], &["--set", "image.tag=no-such-tag,image.pullPolicy=Never"]].concat());
    let is_new_shape = || match dry_run() {
        Ok(pod) => adopted(&pod).contains(&"downward-0 v live".to_owned()),
        // CHANGELOG.md says that the API server may refuse the pod in this way while it loads the new policies.
        Err(error) if error.message.contains("could not expand") => false,
        Err(error) => panic!("the upgrade has made the API server refuse a pod: {}", error.message),
    };
    eventually("the new policy applies", is_new_shape);
    let meanwhile = ns.start(&spec("meanwhile", "live"));
    assert_eq!(values(&meanwhile.listener("main")), ["v1"; 4]);

    node::cluster(&["install", "--set", "nodeIdentity=true"]);
    assert_driver_is_from(&std::env::var("DRIVER_IMAGE").expect("`cluster run` sets DRIVER_IMAGE"));
    assert_eq!(pods.each_ref().map(Pod::mounts), mounts);
    ns.cli("holders secret/db cm/db --wait").exits(0);

    ns.put(SECRET, "db", &[("key", "v2")]);
    eventually("the signal comes", || containers[1].signals().contains(&"main HUP v2".to_owned()));
    ns.put(CONFIG_MAP, "db", &[("key", "v2")]);
    for pod in [on_restart, live] {
        pod.target("conf").wait_for("key", "v2");
        pod.target("part").wait_for("key", "v2");
        pod.empty_dir("downward-env").wait_for("env", "KEY='v2'\n");
    }
    assert_eq!(containers.each_ref().map(values), [["v1"; 4], ["v2", "v2", "v1", "v1"], ["v1"; 4]]);
    let rows = ns.cli("holders secret/db -o json").exits(1).columns(&["pod", "volume", "state"]);
    assert!(
        ["live v current", "never v old", "onrestart v old"].iter().all(|row| rows.contains(&row.to_string())),
        "{rows:?}"
    );
    assert_eq!(pods.each_ref().map(|pod| values(&pod.restart())), [["v2"; 4], ["v2"; 4], ["v1"; 4]]);

    eventually("new pods get the second name", || {
        admit(&ns, &spec("a", "live")).to_string().contains("node.downward.csi")
    });
    let new = ns.start(&spec("new", "live"));
    assert_eq!(values(&new.listener("main")), ["v2"; 4]);
    for pod in [on_restart, live, never, &meanwhile, &new] {
        pod.delete();
        pod.wait_until_gone();
    }
}
