//! The real binary over its socket, against the real API server, with one adopted volume for each of many pods.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sanity_tests::node::heap;
use sanity_tests::{Files, Rig, TOKENS_KEY, Volume, eventually_eq, in_parallel, mounts};

use crate::observe::{cpu_time, open_files, resident};
use crate::rotation::{SMALL, Secret};
use crate::site::{Route, Site};
use crate::table::{Figure, Table};

/// The number of concurrent requests when the benchmark creates or changes many objects.
const CALLERS: usize = 8;
const TRIALS: usize = 3;

type Rows = Vec<(&'static str, Figure)>;

/// A driver with `count` volumes under `onRestart`, and the figures taken of it so far.
struct Load {
    rig: Rig,
    count: usize,
    volumes: Vec<Volume>,
    directories: Vec<Files>,
    rows: Rows,
}

pub fn run(table: &mut Table) {
    for (kind, measure) in [("one Secret", one_secret as fn(&Site, usize) -> Rows), ("a Secret each", a_secret_each)] {
        // Keep both namespaces until the end, because deleting their pods would keep the API server busy.
        let sites = [(); 2].map(|()| Site::new(Route::Adopted("onRestart")));
        let (few, many) = (measure(&sites[0], 250), measure(&sites[1], 2500));
        for ((work, few), (_, many)) in few.into_iter().zip(many) {
            table.row(format!("{kind}: {work}"), few).beside(&many);
        }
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

impl Load {
    /// Publishes a volume of a new pod for each of `secrets`.
    fn start(site: &Site, secrets: &[String]) -> Self {
        let (rig, count) = (Rig::start(&[]), secrets.len());
        let empty = heap(rig.pid());
        let pod = |secret| site.pod_with(&format!("pod-{}", fastrand::u64(..)), secret);
        let numbers: Vec<_> = (0..count).collect();
        let mut volumes = each(&numbers, |n| rig.pod_from(&site.namespace, pod(&secrets[*n])).own_volume("downward-0"));
        // Kubelet sends no tokens for an adopted volume.
        volumes.iter_mut().for_each(|volume| drop(volume.request.volume_context.remove(TOKENS_KEY)));
        let publishes = Figure::times(volumes.iter().map(|volume| timed(|| rig.publish(volume))));
        let watched = secrets.iter().collect::<std::collections::HashSet<_>>().len() as u64;
        eventually_eq("each Secret is watched", watched, || rig.metrics().count("watches", &[]));
        let rows = vec![
            ("a publish", publishes),
            ("the driver's heap, per volume", Figure::kib(heap(rig.pid()) - empty).divided_by(count)),
            ("the driver's resident memory, in all", Figure::kib(resident(rig.pid()))),
            ("the driver's open files, in all", Figure::count(open_files(rig.pid()))),
            ("the driver's private mounts, in all", Figure::count(mounts(rig.pid(), &rig.work_dir).len())),
        ];
        let directories = volumes.iter().map(|volume| Files::clone(volume)).collect();
        Self { rig, count, volumes, directories, rows }
    }

    /// Times from the driver's start until `arrival` has found the update that `write` made while it was down.
    fn recover(&mut self, write: impl Fn(), arrival: impl Fn(&[Files]) -> Instant) {
        let times = Figure::times((0..TRIALS).map(|_| {
            self.rig.kill();
            write();
            let start = Instant::now();
            self.rig.serve();
            arrival(&self.directories) - start
        }));
        self.rows.push(("from a restart to a missed update, per volume", times.clone().divided_by(self.count)));
        self.rows.push(("the same, in all", times));
    }

    fn end(mut self) -> Rows {
        let unpublishes = self.volumes.iter().map(|volume| timed(|| self.rig.unpublish(volume)));
        self.rows.push(("an unpublish", Figure::times(unpublishes)));
        self.rig.wait_until_empty();
        self.rows
    }
}

fn one_secret(site: &Site, count: usize) -> Rows {
    let secret = Mutex::new(site.secret(SMALL));
    let mut load = Load::start(site, &vec!["db".to_owned(); count]);
    secret.lock().verify(&load.directories);
    let rotations = secret.lock().time_all(&load.directories, SMALL, 20);
    load.rows.push(("a rotation, per volume", rotations.divided_by(count)));
    load.recover(|| _ = secret.lock().write(SMALL), |directories| secret.lock().arrival(directories));

    load.rig.flags = vec!["--swap=tuck".to_owned()];
    load.rig.restart();
    // The first rotation is slower, because the driver is still recovering its volumes.
    secret.lock().time_all(&load.directories, SMALL, 1);
    let rotations = secret.lock().time_all(&load.directories, SMALL, 10);
    load.rows.push(("a rotation with `--swap tuck`, per volume", rotations.divided_by(count)));
    load.end()
}

fn a_secret_each(site: &Site, count: usize) -> Rows {
    let names: Vec<_> = (0..count).map(|n| format!("db-{n}")).collect();
    let secrets = each(&names, |name| Mutex::new(Secret::new(&site.namespace, name, SMALL)));
    let mut load = Load::start(site, &names);
    let write = || drop(each(&secrets, |secret| secret.lock().write(SMALL)));
    let arrival = |directories: &[Files]| {
        let arrivals = secrets.iter().zip(directories.chunks(1)).map(|(secret, own)| secret.lock().arrival(own));
        arrivals.max().expect("a volume")
    };
    arrival(&load.directories);

    let update_all = |_| {
        let (start, spent) = (Instant::now(), cpu_time(load.rig.pid()));
        write();
        (arrival(&load.directories) - start, cpu_time(load.rig.pid()) - spent)
    };
    let (times, spent): (Vec<_>, Vec<_>) = (0..TRIALS).map(update_all).unzip();
    load.rows.push(("updating all, per volume", Figure::times(times).divided_by(count)));
    load.rows.push(("the driver's CPU for that, per volume", Figure::times(spent).divided_by(count)));
    load.recover(write, arrival);
    load.end()
}
