//! The real binary over its socket, against the real API server, with one volume for each of many pods.

use std::time::{Duration, Instant};

use sanity_tests::{ACCOUNT, Files, Namespace, Rig, RigPod, SECRET, Volume, eventually_eq, in_parallel, mounts};

use crate::observe::{heap, open_files, resident};
use crate::rotation::{PAUSE, SMALL, Secret};
use crate::table::{Figure, Table};

/// Kubelet makes its calls side by side.
const CALLERS: usize = 8;

type Rows = Vec<(String, Figure)>;

pub fn run(table: &mut Table) {
    let [few, many] = [250, 2500].map(measure);
    for ((work, few), (_, many)) in few.into_iter().zip(many) {
        table.row(work, few).beside(&many);
    }
}

fn each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let shares = items.chunks(items.len().div_ceil(CALLERS));
    in_parallel(shares, |share| share.iter().map(&work).collect::<Vec<_>>()).into_iter().flatten().collect()
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn measure(count: usize) -> Rows {
    eprintln!("    {count} volumes");
    let (namespace, mut rig) = (Namespace::new("scale"), Rig::start(&[]));
    let empty = heap(rig.pid());
    let names: Vec<_> = (0..count).map(|n| format!("n{n}")).collect();
    namespace.allow(ACCOUNT, SECRET, &names.iter().map(String::as_str).collect::<Vec<_>>()[..1]);
    let pods = each(&names, |name| rig.pod(&namespace, name));
    let mut secret = Secret::new(&namespace, &names[0], SMALL);
    let volumes: Vec<_> = pods.iter().map(|pod| pod.volume("v", &[("secrets", &secret.name)])).collect();
    let directories: Vec<_> = volumes.iter().map(|volume| secret.within(volume)).collect();

    let mut rows = Rows::new();
    let mut row = |work: &str, figure: Figure| {
        eprintln!("    {work}: {figure}");
        rows.push((work.to_owned(), figure));
    };
    row("a publish", Figure::times(volumes.iter().map(|volume| timed(|| rig.publish(volume)))));
    secret.verify(&directories);
    row("the driver's memory, per volume", Figure::kib(heap(rig.pid()) - empty).divided_by(count));
    row("a rotation, per volume", secret.time_all(&directories, SMALL, 20, PAUSE).divided_by(count));
    row("the driver's open files", Figure::count(open_files(rig.pid())));
    row("mounts on the node", Figure::count(rig.mounts().len()));
    let recoveries = (0..5).map(|_| recover(&rig, &volumes, &mut secret, &directories));
    row("recovery, per volume", Figure::times(recoveries).divided_by(count));

    rig.flags = vec!["--swap".to_owned(), "tuck".to_owned()];
    recover(&rig, &volumes, &mut secret, &directories);
    row("a rotation with `--swap tuck`, per volume", secret.time_all(&directories, SMALL, 10, PAUSE).divided_by(count));
    row("an unpublish", Figure::times(volumes.iter().map(|volume| timed(|| rig.unpublish(volume)))));
    rig.wait_until_empty();

    rig.flags.clear();
    rig.restart();
    distinct_secrets(&rig, &namespace, &pods, row);
    rows
}

/// From the driver's start until every volume has an update that was made while it was down.
fn recover(rig: &Rig, volumes: &[Volume], secret: &mut Secret, directories: &[Files]) -> Duration {
    rig.kill();
    secret.write(SMALL);
    let start = Instant::now();
    rig.serve();
    each(volumes, |volume| rig.publish(volume));
    secret.arrival(directories) - start
}

fn distinct_secrets(rig: &Rig, namespace: &Namespace, pods: &[RigPod], mut row: impl FnMut(&str, Figure)) {
    namespace.allow(ACCOUNT, SECRET, &pods.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>());
    let secrets = each(pods, |pod| parking_lot::Mutex::new(Secret::new(namespace, &pod.name, SMALL)));
    let volumes: Vec<_> = pods.iter().map(|pod| pod.volume("own", &[("secrets", &pod.name)])).collect();
    row("a Secret each: a publish", Figure::times(volumes.iter().map(|volume| timed(|| rig.publish(volume)))));
    eventually_eq("each Secret is watched", pods.len() as u64, || rig.metrics().count("watches", &[]));
    row("a Secret each: the driver's resident memory", Figure::kib(resident(rig.pid())));
    row("a Secret each: the driver's open files", Figure::count(open_files(rig.pid())));
    row("a Secret each: the driver's private mounts", Figure::count(mounts(rig.pid(), &rig.work_dir).len()));

    let start = Instant::now();
    each(&secrets, |secret| secret.lock().write(SMALL));
    for (secret, volume) in secrets.iter().map(|secret| secret.lock()).zip(&volumes) {
        secret.arrival(&[secret.within(volume)]);
    }
    row("a Secret each: updating all, per volume", Figure::times([start.elapsed()]).divided_by(pods.len()));
    each(&volumes, |volume| rig.unpublish(volume));
    rig.wait_until_empty();
}
