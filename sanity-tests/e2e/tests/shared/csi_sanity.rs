//! Runs the upstream test suite csi-sanity. docs/design/csi-sanity.md gives the reason for each skip.

use std::path::Path;

use sanity_tests::{adapter::Adapter, *};

const CONTROLLER_SPECS: &str = r"\[Controller Server\]";

/// Runs csi-sanity against the socket, and returns the number of specs that passed.
fn csi_sanity(rig: &Rig, socket: &Path, skip: &str) -> usize {
    let report = rig.file("report.json");
    let output = node::run(&[
        "csi-sanity",
        &format!("--csi.endpoint=unix://{}", socket.display()),
        &format!("--csi.mountdir={}", rig.file("mount").display()),
        &format!("--csi.stagingdir={}", rig.file("staging").display()),
        &format!("--ginkgo.skip={skip}"),
        &format!("--ginkgo.json-report={}", report.display()),
        "--ginkgo.no-color",
    ]);
    println!("{output}");
    let report = Files::new(rig.file("")).json("report.json");
    report[0]["SpecReports"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|spec| spec["State"] == "passed" && spec["LeafNodeType"] == "It")
        .count()
}

#[test]
fn straight_at_the_socket() {
    let rig = Rig::start(&[]);
    let skip = format!("{CONTROLLER_SPECS}|should remove target path|does not exist on the specified path");
    assert_eq!(csi_sanity(&rig, &rig.socket(), &skip), 13);
    rig.wait_until_empty();
}

#[test]
fn through_the_adapter() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("sanity", &["db"]));
    let attributes = &[("secrets", "db"), ("configMaps", "db"), ("topology", "zone")];
    let socket = rig.file("adapter.sock");
    let adapter = Adapter::serve(&rig, rig.pod(&ns, "pod"), attributes, &socket, &rig.file("mount"));
    assert_eq!(csi_sanity(&rig, &socket, CONTROLLER_SPECS), 17);

    let published = adapter.published.lock();
    assert_eq!(published.len(), 13);
    for files in published.iter() {
        assert_eq!(
            ["secrets/db/key", "configMaps/db/key", "topology/zone"].map(|path| &files[path]),
            ["v1", "v1", "z1"]
        );
    }
    rig.wait_until_empty();
}
