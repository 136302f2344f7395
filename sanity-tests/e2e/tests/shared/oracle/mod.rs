//! Compares the driver with kubelet: a pod must see the same files through `from` as it would in its built-in volumes.

mod cases;
mod differences;
mod generate;
mod noticing;
mod objects;
mod twins;
mod view;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use sanity_tests::*;

use generate::{Case, GeneratedMount, WITNESS};
use twins::Twins;
use view::{Seen, View};

const VOLUMES_PER_POD: usize = 25;
const PAIRS_AT_ONCE: usize = 3;
const UPDATES: usize = 2;

/// A failure names its seed. `ORACLE_SEED` sets the first one.
#[test]
fn soak_random_volumes_have_kubelets_files() {
    let first: usize = std::env::var("ORACLE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let pairs = count(75, 1000) / VOLUMES_PER_POD;
    let [next, files] = [0; 2].map(AtomicUsize::new);
    in_parallel(0..PAIRS_AT_ONCE, |_| {
        while let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|index| *index < pairs) {
            files.fetch_add(compare_one_pod(first + index), Relaxed);
        }
    });
    let (volumes, files) = (pairs * VOLUMES_PER_POD, files.into_inner());
    println!("{volumes} volumes, {files} comparisons of a file");
    assert!(files > volumes * 4, "the volumes are nearly empty");
}

/// Runs the pod of this seed with kubelet's volumes and with the driver's. Returns the number of files that were
/// compared.
fn compare_one_pod(seed: usize) -> usize {
    let rng = &mut Rng::with_seed(seed as u64);
    let ns = Namespace::new(&format!("oracle-{seed}"));
    ns.allow_both(ACCOUNT, &objects::OBJECTS);
    let mut case = generate::case(rng, VOLUMES_PER_POD);
    objects::write(&ns, rng, 0);
    let mut metadata = objects::metadata(rng, 0);
    for map in ["labels", "annotations"] {
        metadata[map].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }
    merge(&mut case.pod.0["metadata"], metadata);
    let twins = Twins::start(&ns, &case.pod, case.volumes.iter().map(|volume| (&*volume.name, volume.refresh)));
    let mut run = Run { seed, case: &case, twins: &twins, first: Vec::new(), files: 0 };

    run.compare("at the start", |_, _| false);
    for stage in 1..=UPDATES {
        let mut expected = BTreeMap::from_iter(objects::write(&ns, rng, stage));
        expected.insert("pod".to_owned(), stage.to_string());
        let patch = json!({"metadata": objects::metadata(rng, stage)});
        twins.both().into_iter().for_each(|pod| drop(api::patch(&pod.path(), &patch)));
        // Without this, two pods that are both still at the last stage would agree.
        for pod in twins.both() {
            let witness = pod.main().dir(WITNESS);
            twins.until(&format!("{} has reached stage {stage} with seed {seed}", pod.name), || {
                let view = view::of(pod, &witness.path(""), None).into_iter();
                let seen = BTreeMap::from_iter(view.filter_map(|(path, seen)| match seen {
                    Seen::File { bytes, .. } => Some((path, bytes)),
                    _ => None,
                }));
                if seen == expected { Ok(()) } else { Err(format!("{seen:?} is not {expected:?}")) }
            });
        }
        // Kubelet empties a directory under a `subPath` mount at an update, and the driver leaves it as it was.
        run.compare(&format!("after update {stage}"), |refresh, is_sub_path| refresh != "live" || is_sub_path);
    }
    in_parallel(twins.both(), |pod| case.containers.iter().for_each(|name| drop(pod.restart_container(name))));
    run.compare("after a restart", |refresh, _| refresh == "never");

    twins.both().into_iter().for_each(Pod::delete);
    twins.driver.wait_until_gone();
    run.files
}

struct Run<'a> {
    seed: usize,
    case: &'a Case,
    twins: &'a Twins,
    /// What each of the case's mounts had at the start.
    first: Vec<View>,
    files: usize,
}

impl Run<'_> {
    /// Waits until each of the driver's mounts has the expected files. Those are kubelet's files, or the mount's own
    /// files from the start if `is_kept` returns true for its refresh mode and for whether it has a `subPath`.
    ///
    /// Each volume that refreshes must also be the same on the node.
    fn compare(&mut self, when: &str, is_kept: fn(&str, bool) -> bool) {
        let Self { seed, case, twins, .. } = *self;
        let containers = twins
            .both()
            .map(|pod| BTreeMap::from_iter(case.containers.iter().map(|name| (*name, pod.container(name)))));
        let mut agreed = Vec::new();
        for (index, GeneratedMount { container, volume, path, is_sub_path, inner }) in case.mounts.iter().enumerate() {
            let volume = &case.volumes[*volume];
            let what =
                format!("{container}:{path} agrees {when} (seed {seed}, {}, {})", volume.refresh, volume.definition);
            twins.until(&what, || {
                let [kubelet, driver] =
                    [0, 1].map(|twin| view::of(twins.both()[twin], &containers[twin][container].path(path), *inner));
                let expected = if is_kept(volume.refresh, *is_sub_path) { &self.first[index] } else { &kubelet };
                view::compare(expected, &driver).map(|()| agreed.push(driver))
            });
        }
        for volume in case.volumes.iter().filter(|volume| volume.refresh != "never") {
            twins.until(
                &format!("{} agrees on the node {when} (seed {seed}, {})", volume.name, volume.definition),
                || {
                    let [kubelet, driver] = twins.on_node(&volume.name);
                    view::compare(&kubelet, &driver).map(|()| agreed.push(driver))
                },
            );
        }
        self.files += agreed.iter().flat_map(View::values).filter(|seen| matches!(seen, Seen::File { .. })).count();
        if self.first.is_empty() {
            self.first = agreed;
        }
    }
}
