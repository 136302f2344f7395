//! Kills the driver at random moments, while volumes are published, rotated, read and unpublished.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sanity_tests::*;

use crate::live::generations;

test_each_swap!(soak_no_reader_sees_a_partial_volume_and_nothing_is_left_over, soak_the_same_holds_through_from);

/// The number of keys, which is large enough that writing a snapshot takes a while.
const KEYS: usize = 24;

fn keys() -> Vec<String> {
    (1..KEYS).map(|index| format!("k{index}")).chain(["key".into()]).collect()
}

fn write(ns: &Namespace, version: usize) {
    let keys = keys();
    let data: Vec<_> = keys.iter().map(|key| (key.as_str(), version.to_string())).collect();
    KINDS.into_iter().for_each(|kind| _ = ns.put(kind, "db", &data));
}

/// Reads the volume as a new container would, asserts that all of its files have the same version, and returns that
/// version.
fn read_whole(rig: &Rig, cell: Cell, volume: &Volume) -> usize {
    let container = rig.container(volume);
    let start = Instant::now();
    let root = if cell.mode == "live" { std::fs::read_link(container.path("..data")).unwrap() } else { ".".into() };
    let directory = container.path("").join(root).join(cell.kind.path("db", ""));
    let values: std::io::Result<Vec<_>> = std::fs::read_dir(directory)
        .and_then(|files| files.map(|file| std::fs::read_to_string(file?.path())).collect());
    match values {
        Ok(values) if values.len() == KEYS && values.iter().all(|value| *value == values[0]) => {
            values[0].parse().unwrap()
        }
        // The driver keeps a replaced generation only for a short time, and this thread may have been starved for
        // longer.
        _ if cell.mode == "live" && start.elapsed() > Duration::from_secs(2) => read_whole(rig, cell, volume),
        other => panic!("{cell:?} is not whole: {other:?}"),
    }
}

fn soak_no_reader_sees_a_partial_volume_and_nothing_is_left_over(swap: &str) {
    kill_at_random(swap, |rig, ns, pod| rig.pod(ns, pod).cells("db", &[]));
}

/// With `from`, the two pods also share the tmpfs of each `live` volume, which one of them keeps joining and leaving.
fn soak_the_same_holds_through_from(swap: &str) {
    kill_at_random(swap, |rig, ns, pod| {
        let add = |spec: PodSpec, cell: Cell| {
            let items =
                Value::from_iter(keys().iter().map(|key| json!({"key": key, "path": cell.kind.path("db", key)})));
            let source = json!({"projected": {"sources": [{cell.kind.reference: {"name": "db", "items": items}}]}});
            spec.any_volume(&cell.name(), source).behind_from(&cell.name(), &[("refresh", cell.mode)])
        };
        let pod = rig.pod_from(ns, CELLS.into_iter().fold(PodSpec::new(pod), add));
        RigCells::new(CELLS.map(|cell| pod.own_volume(&cell.name())))
    });
}

/// `new_pod` creates a pod of the given name, whose six volumes have the objects `db`.
fn kill_at_random(swap: &str, new_pod: fn(&Rig, &Namespace, &str) -> RigCells) {
    let (rig, ns) = (Rig::start(&["--swap", swap]), Namespace::with_objects("kills", &["db"]));
    write(&ns, 0);
    let [steady, churned] = ["steady", "churned"].map(|name| new_pod(&rig, &ns, name));
    steady.publish(&rig);
    let [version, starts, publishes, interrupted] = [0; 4].map(AtomicUsize::new);

    let rotate = || {
        write(&ns, version.fetch_add(1, Relaxed) + 1);
        std::thread::sleep(Duration::from_millis(10));
    };
    let mut newest = [0; 6];
    let read = || {
        for (index, (cell, volume)) in CELLS.into_iter().zip(&steady.volumes).enumerate() {
            let seen = read_whole(&rig, cell, volume);
            assert!(seen >= newest[index] && (cell.refreshes() || seen == 0), "{cell:?}: {seen} after {newest:?}");
            newest[index] = seen;
            starts.fetch_add(1, Relaxed);
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    let churn = || {
        for (cell, volume) in CELLS.into_iter().zip(&churned.volumes) {
            let written = version.load(Relaxed).saturating_sub(1);
            eventually("a publish succeeds", || {
                rig.try_publish(volume).inspect_err(|_| _ = interrupted.fetch_add(1, Relaxed))
            });
            assert!(read_whole(&rig, cell, volume) >= written, "{cell:?} is not fresh");
            eventually("an unpublish succeeds", || rig.try_unpublish(volume));
            publishes.fetch_add(1, Relaxed);
        }
    };
    let kills = count(10, 200);
    let kill = || {
        for _ in 0..kills {
            // Half of the kills wait for a snapshot, so that a slow machine does not kill only during start-up.
            if fastrand::bool() {
                eventually("the driver has made a snapshot", || rig.metrics().count("snapshots_total", &[]) > 0);
            }
            std::thread::sleep(Duration::from_micros(fastrand::u64(..200_000)));
            rig.restart();
            steady.publish(&rig);
        }
    };
    meanwhile(read, || meanwhile(rotate, || meanwhile(churn, kill)));
    println!(
        "{kills} kills, {version:?} rotations, {starts:?} starts, {publishes:?} publishes, {interrupted:?} failed calls"
    );

    steady.wait_for("db", &version.load(Relaxed).to_string());
    eventually_eq("each volume has one mount", 6, || rig.mounts().len());
    for live in &steady.volumes[2..4] {
        eventually_eq("one generation is left", 1, || generations(live).len());
    }
    steady.unpublish(&rig);
    rig.wait_until_empty();
    eventually_eq("the watches are closed", [0, 0], || KINDS.map(|kind| ns.open_watches(kind)));
}
