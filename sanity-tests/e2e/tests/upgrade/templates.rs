//! Volumes that the release at commit 3571b58 mounted keep their content, although this build knows more references,
//! labels and filters.

use std::collections::BTreeMap;

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::{assert_driver_is_from, install_the_release, uninstall};

/// A template in which 3571b58 recognises references only on the last line.
const TEMPLATE: &str = "${cluster:name} ${cluster:uid} ${namespace:default} ${namespace:uid} ${otel} $${otel}
${node:ip} $${node:ip} ${node:providerID} ${top:replicas} ${pod:ip} ${nodeAnnotation:a} ${secret:other/key|trim}
${label:os} ${node:name} ${secret:db/key} $${label:zone}";
const FILES: &str = "[{path: t, template: '${configMap:db/t}', uses: 'owners, pod, secret:db'}]";

fn spec(name: &str) -> PodSpec {
    let spec = PodSpec::new(name).volume("plain", &[("secrets", "db"), ("refresh", "live")]);
    MODES.iter().fold(spec, |spec, mode| {
        let topology = ("topology", "all, os, kubernetes.io/arch");
        spec.volume(&mode.to_lowercase(), &[("files", FILES), topology, ("secrets", "db"), ("refresh", mode)])
    })
}

fn files(pod: &Pod) -> [BTreeMap<String, String>; 4] {
    ["plain", "onrestart", "live", "never"].map(|volume| pod.target(volume).tree())
}

#[test]
fn templates_and_volumes_of_3571b58_keep_their_bytes() {
    let _alone = alone();
    uninstall();
    install_the_release("3571b58", "topology.extraLabels={os,kubernetes.io/arch}");
    let labels = ["os", "node.kubernetes.io/instance-type", "topology.k8s.aws/zone-id"];
    let _restore = Outage::until_dropped(move || {
        labels.iter().for_each(|key| node::label(key, None));
        uninstall();
    });
    labels.iter().for_each(|key| node::label(key, Some("own")));
    let ns = Namespace::with_objects("templates", &["db"]);
    ns.put(CONFIG_MAP, "db", &[("t", TEMPLATE)]);
    let pod = ns.run(&spec("old"));
    let before = files(&pod);
    assert!(before[1]["t"].ends_with("|trim}\nown node-1 v1 ${label:zone}"), "{}", before[1]["t"]);

    let values =
        "clusterName=shop,facts.allow={namespace:uid,top:replicas},topology.extraLabels={os,kubernetes.io/arch}";
    node::cluster(&["install", "--reset-then-reuse-values", "--set", values]);
    assert_driver_is_from(&std::env::var("DRIVER_IMAGE").expect("`cluster run` sets DRIVER_IMAGE"));
    eventually("the new driver has rendered the volumes again", || {
        pod.republish();
        pod.driver_events().iter().filter(|event| event["reason"] == "ReferenceNotExpanded").count() == 2
    });
    assert_eq!((files(&pod), driver::metrics().count("snapshots_total", &[])), (before.clone(), 0));
    let new = ns.run(&spec("new"));
    assert_eq!(files(&new), before);

    // The `live` volume that had a copy of its own still follows its Secret, and so does a new one beside it.
    ns.put(SECRET, "db", &[("key", "v2")]);
    [&pod, &new].iter().for_each(|pod| pod.target("plain").wait_for("secrets/db/key", "v2"));
    for pod in [&pod, &new] {
        pod.delete();
        pod.wait_until_gone();
    }
}
