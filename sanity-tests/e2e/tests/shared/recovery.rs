//! A new run of the driver takes over the mounts and files that an earlier run left behind.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use sanity_tests::*;

use crate::live::generations;

test_each_swap!(volumes_stored_in_format_1_are_taken_over, after_a_reboot_every_volume_is_made_again);
test_each_kind!(
    an_interrupted_swap_is_finished_before_the_driver_serves,
    a_live_update_that_was_cut_off_after_the_rename_is_repaired
);

const NONE: Option<&str> = None;
const GENERATION: &str = "..2025_01_02_03_04_05.1234567890";

/// Writes a snapshot exactly as format 1 stores it. Later drivers must be able to take such a snapshot over, so never
/// change this.
fn write_snapshot(root: &Path, cell: Cell, value: &str) {
    let meta = format!(
        r#"{{"format":1,"refresh":"{}","takenAt":"2025-01-02T03:04:05.678Z","sources":[{{"kind":"{}","name":"db","uid":"0b6c1c5e-6a0e-4d5b-9d55-3f1f1c0a7e11","resourceVersion":"7"}}]}}"#,
        cell.mode, cell.kind.name
    );
    for (path, content) in
        [("..meta/snapshot.json".to_owned(), meta + "\n"), (cell.kind.path("db", "key"), value.into())]
    {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
    node::run(&["chmod", "-R", "u=rwX,go=rX", root.to_str().unwrap()]);
}

/// Writes a volume in format 1, which has one layout for `live` and another for the other modes. Returns the directory
/// to mount.
fn write_volume(tmpfs: &Path, cell: Cell, value: &str) -> PathBuf {
    if cell.mode != "live" {
        write_snapshot(&tmpfs.join("1"), cell, value);
        return tmpfs.join("1");
    }
    write_snapshot(&tmpfs.join(GENERATION), cell, value);
    symlink(GENERATION, tmpfs.join("..data")).unwrap();
    for name in ["..meta", cell.kind.attribute] {
        symlink(format!("..data/{name}"), tmpfs.join(name)).unwrap();
    }
    tmpfs.into()
}

/// Mounts what `fill` writes at the volume's target, over whatever is there, as an earlier driver would have left it.
fn plant(rig: &Rig, volume: &Volume, fill: impl FnOnce(&Path) -> PathBuf + Send) {
    let (tmpfs, target) = (rig.file("fixture"), &*volume.request.target_path);
    rig.on_host(|| {
        fs::create_dir_all(&tmpfs).and_then(|()| fs::create_dir_all(target)).unwrap();
        mount(Some("downward.csi"), &tmpfs, Some("tmpfs"), MsFlags::empty(), Some("mode=0755")).unwrap();
        mount(Some(&fill(&tmpfs)), target, NONE, MsFlags::MS_BIND, NONE).unwrap();
        let read_only = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        mount(NONE, target, NONE, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | read_only, NONE).unwrap();
        umount2(&tmpfs, MntFlags::MNT_DETACH).unwrap();
    });
}

fn volumes_stored_in_format_1_are_taken_over(swap: &str) {
    let (rig, ns) = (Rig::new(&["--swap", swap]), Namespace::with_objects("format-1", &["db"]));
    let cells = rig.pod(&ns, "pod").cells("db", &[]);
    for (cell, volume) in CELLS.into_iter().zip(&cells.volumes) {
        plant(&rig, volume, |tmpfs| write_volume(tmpfs, cell, if cell.refreshes() { "v1" } else { "v0" }));
    }
    let (container, snapshots) = (cells.container(&rig), cells.snapshots());
    rig.serve();
    assert_eq!(rig.metrics().count("volumes_awaiting_republish", &[]), 6);

    cells.publish(&rig);
    eventually_eq("the watches are open", [1, 1], || KINDS.map(|kind| ns.open_watches(kind)));
    assert_eq!(cells.snapshots(), snapshots);

    ns.put_both("db", "v2");
    cells.wait_for("db", "v2");
    assert_eq!(container.values("db"), by_mode("v1", "v2", "v0"));
    assert_eq!(cells.container(&rig).values("db"), by_mode("v2", "v2", "v0"));
    eventually_eq("only the rotation has made snapshots", 4, || rig.metrics().count("snapshots_total", &[]));
    drop(container);
    cells.unpublish(&rig);
    rig.wait_until_empty();
}

fn an_interrupted_swap_is_finished_before_the_driver_serves(kind: Kind) {
    let (rig, ns) = (Rig::new(&[]), Namespace::new("stacked"));
    let volume = rig.pod(&ns, "pod").volume("v", &[(kind.attribute, "db")]);
    for value in ["new", "old"] {
        plant(&rig, &volume, |tmpfs| write_volume(tmpfs, Cell { mode: "onRestart", kind }, value));
    }
    let container = rig.container(&volume);
    rig.serve();
    assert_eq!(rig.mounts().len(), 1);
    assert_eq!([&container, &volume].map(|files| files.text(&kind.path("db", "key"))), ["old", "new"]);
}

/// Covers kubernetes#121472. The random kills rarely hit this instant, so the test creates the resulting state by hand.
fn a_live_update_that_was_cut_off_after_the_rename_is_repaired(kind: Kind) {
    let (rig, ns) = (Rig::new(&[]), Namespace::with_objects("renamed", &["db"]));
    let (volume, cell) =
        (rig.pod(&ns, "pod").volume("v", &[(kind.attribute, "db"), ("refresh", "live")]), Cell { mode: "live", kind });
    plant(&rig, &volume, |tmpfs| {
        write_snapshot(&tmpfs.join("..2025_01_01_00_00_00.1"), cell, "v0");
        fs::create_dir(tmpfs.join("..2025_01_03_00_00_00.2")).unwrap();
        symlink("..2025_01_03_00_00_00.2", tmpfs.join("..data_tmp")).unwrap();
        symlink("..data/removed", tmpfs.join("removed")).unwrap();
        let root = write_volume(tmpfs, cell, "v1");
        fs::remove_file(root.join(kind.attribute)).unwrap();
        root
    });
    rig.serve();
    rig.publish(&volume);
    eventually_eq("the volume is tidy", [GENERATION, "..data", "..meta", kind.attribute], || volume.list(""));
    assert_eq!(volume.text(&kind.path("db", "key")), "v1");
}

#[test]
fn damaged_volumes_cost_the_driver_neither_its_start_nor_the_others() {
    let (rig, ns) = (Rig::new(&[]), Namespace::with_objects("damaged", &["db"]));
    let [empty, garbled, healthy] = ["empty", "garbled", "healthy"].map(|name| rig.pod(&ns, name).cells("db", &[]));
    for (index, cell) in CELLS.into_iter().enumerate() {
        plant(&rig, &empty.volumes[index], |tmpfs| tmpfs.into());
        plant(&rig, &garbled.volumes[index], |tmpfs| {
            let root = write_volume(tmpfs, cell, "v0");
            fs::write(root.join("..meta/snapshot.json"), b"\xff{").unwrap();
            root
        });
        plant(&rig, &healthy.volumes[index], |tmpfs| write_volume(tmpfs, cell, "v0"));
    }
    rig.serve();
    for cells in [&empty, &garbled, &healthy] {
        cells.publish(&rig);
        cells.wait_for("db", "v1");
    }
    assert_eq!(healthy.values("db"), by_mode("v1", "v1", "v0"));
    eventually_eq("one generation is left", 1, || generations(&garbled.volumes[2]).len());
    [empty, garbled, healthy].iter().for_each(|cells| cells.unpublish(&rig));
    rig.wait_until_empty();
}

/// A reboot keeps kubelet's directories and the stale sockets, and loses every mount.
fn after_a_reboot_every_volume_is_made_again(swap: &str) {
    let (rig, ns) = (Rig::start(&["--swap", swap]), Namespace::with_objects("reboot", &["db"]));
    let [cells, deleted] = ["pod", "deleted"].map(|name| rig.mount_cells(&rig.pod(&ns, name), "db"));
    rig.kill();
    let mounts = rig.mounts();
    rig.on_host(|| mounts.iter().for_each(|mount| umount2(&mount.point, MntFlags::MNT_DETACH).unwrap()));
    ns.put_both("db", "v2");

    rig.serve();
    deleted.unpublish(&rig);
    cells.publish(&rig);
    assert_eq!(cells.container(&rig).values("db"), ["v2"; 6]);
    ns.put_both("db", "v3");
    cells.wait_for("db", "v3");
    cells.unpublish(&rig);
    rig.wait_until_empty();
}
