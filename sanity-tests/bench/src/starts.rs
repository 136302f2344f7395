//! Times pods from their creation to their container's first instruction.

use std::fs;
use std::thread::{self, sleep};
use std::time::Duration;

use jiff::Timestamp;
use sanity_tests::{Pod, PodSpec, eventually, in_parallel, meanwhile};

use crate::rotation::{SMALL, Secret};
use crate::site::{Route, Site};
use crate::table::{Figure, Table, Tables};

const TRIALS: usize = 50;
/// How many times the routes of the 250 volumes alternate, so that a change in the node's load affects all equally.
const ROUNDS: usize = 2;

pub fn run(tables: &mut Tables) {
    thread::scope(|scope| {
        let waiting = scope.spawn(|| in_parallel([120, 150, 180], wait_for_a_secret));
        own_pods(tables);
        for (seconds, [ours, theirs]) in waiting.join().expect("the waiting pods") {
            let work = format!("pod start after its Secret, missing for {seconds} s, is created");
            tables.adopted.row(work, ours).beside(&theirs);
        }
    });
    other_pods(&mut tables.adopted);
}

/// Returns the time from `since` until the container started. The script's first instruction prints a line, which the
/// runtime timestamps.
fn started_since(pod: &Pod, since: Timestamp) -> Duration {
    let log = format!("/var/log/pods/{}_{}_{}/main/0.log", pod.namespace, pod.name, pod.uid);
    let line = eventually("the container has written a line", || {
        fs::read_to_string(&log).ok().filter(|log| log.contains(' '))
    });
    let started: Timestamp = line.split(' ').next().and_then(|time| time.parse().ok()).expect("a timestamp");
    started.duration_since(since).unsigned_abs()
}

/// Starts a pod with this Secret, or with no volume.
fn time_start(site: &Site, secret: Option<&Secret>) -> Duration {
    let name = format!("pod-{}", fastrand::u32(..));
    let spec = secret.map_or_else(|| site.pod(&name), |secret| site.pod_with(&name, &secret.name)).script("echo");
    // Kubelet's loops tick every 100 ms, and the trials should not fall in step with them.
    sleep(Duration::from_millis(fastrand::u64(300..400)));
    let created = Timestamp::now();
    let pod = site.namespace.start(&spec);
    let time = started_since(&pod, created);
    secret.inspect(|secret| secret.verify(&[site.directory(&pod, "v", secret)]));
    pod.delete();
    time
}

/// Times the start of each kind of pod. The kinds alternate between trials.
fn own_pods(tables: &mut Tables) {
    let sites = [Route::Adopted("live"), Route::Token("onRestart"), Route::Kubelet].map(Site::new);
    let secrets = sites.each_ref().map(|site| site.secret(SMALL));
    let mut times: [Vec<Duration>; 4] = Default::default();
    for _ in 0..TRIALS {
        let kinds = sites.iter().zip(secrets.iter().map(Some)).chain([(&sites[2], None)]);
        times.iter_mut().zip(kinds).for_each(|(times, (site, secret))| times.push(time_start(site, secret)));
    }
    let [adopted, token, theirs, bare] = times.map(Figure::times);
    for (table, figure) in [(&mut tables.adopted, adopted), (&mut tables.tokens, token)] {
        table.row("pod creation to first instruction", figure).beside(&theirs).floor(&bare).charted = true;
    }
}

/// Measures how much 250 volumes in ten pods, with two rotations a second, delay the start of a pod that has no volume.
fn other_pods(table: &mut Table) {
    let other = Site::new(Route::Kubelet);
    let starts = || (0..TRIALS / ROUNDS).map(|_| time_start(&other, None)).collect::<Vec<_>>();
    let sites = [Route::Adopted("live"), Route::Adopted("onRestart"), Route::Kubelet].map(Site::new);
    let mut times: [Vec<Duration>; 3] = Default::default();
    for _ in 0..ROUNDS {
        times.iter_mut().zip(&sites).for_each(|(times, site)| times.extend(beside_volumes(site, starts)));
    }
    let [live, on_restart, theirs] = times.map(Figure::times);
    for (site, figure) in sites.iter().zip([live, on_restart]) {
        let work = format!("start of another pod beside 250 volumes and two rotations a second, {}", site.route);
        table.row(work, figure).beside(&theirs);
    }
}

fn beside_volumes<T>(site: &Site, work: impl FnOnce() -> T) -> T {
    let mut secret = site.secret(SMALL);
    let add = |spec: PodSpec, n| site.add_volume(spec, &format!("v{n}"), "db");
    let pods = in_parallel(0..10, |n| site.namespace.run(&(0..25).fold(site.pod(&format!("holder-{n}")), add)));
    // Kubelet syncs each pod again a few times just after it starts.
    sleep(Duration::from_secs(5));
    let rotate = || {
        secret.write(SMALL);
        sleep(Duration::from_millis(500));
    };
    let result = meanwhile(rotate, work);
    let directories: Vec<_> = pods.iter().map(|pod| site.directory(pod, "v24", &secret)).collect();
    if site.route != Route::Kubelet {
        secret.arrival(&directories);
    }
    pods.iter().for_each(Pod::delete);
    pods.iter().for_each(Pod::wait_until_gone);
    result
}

/// Times the start of an adopted pod and of an ordinary pod, from the creation of a Secret that both have waited
/// `seconds` for.
fn wait_for_a_secret(seconds: u64) -> (u64, [Figure; 2]) {
    let sites = [Route::Adopted("live"), Route::Kubelet].map(Site::new);
    let pods = sites.each_ref().map(|site| site.namespace.start(&site.pod_with("late", "db").script("echo")));
    sleep(Duration::from_secs(seconds));
    assert!(!pods.iter().any(Pod::has_started), "a pod started without its Secret");
    let created = Timestamp::now();
    let secrets = sites.each_ref().map(|site| site.secret(SMALL));
    let time = |n: usize| {
        let time = started_since(&pods[n], created);
        secrets[n].verify(&[sites[n].directory(&pods[n], "v", &secrets[n])]);
        Figure::times([time])
    };
    (seconds, [0, 1].map(time))
}
