//! Times pods from their creation to their container's first instruction.

use std::fs;
use std::thread::{self, sleep};
use std::time::Duration;

use jiff::Timestamp;
use sanity_tests::{ACCOUNT, Files, Namespace, Pod, PodSpec, SECRET, eventually, in_parallel, meanwhile};

use crate::rotation::{SMALL, Secret, built_in};
use crate::table::{Figure, Table};

fn spec(name: &str) -> PodSpec {
    PodSpec::new(name).script("echo")
}

/// The runtime stamps each line of a container's output, and the script's first instruction prints one.
fn started_since(pod: &Pod, since: Timestamp) -> Duration {
    let log = format!("/var/log/pods/{}_{}_{}/main/0.log", pod.namespace, pod.name, pod.uid);
    let line = eventually("the container has written a line", || {
        fs::read_to_string(&log).ok().filter(|log| log.contains(' '))
    });
    let started: Timestamp = line.split(' ').next().and_then(|time| time.parse().ok()).expect("a timestamp");
    started.duration_since(since).unsigned_abs()
}

fn time_start(namespace: &Namespace, spec: &PodSpec, verify: impl FnOnce(&Files)) -> Duration {
    // Kubelet's loops tick every 100 ms, and the trials should not fall in step with them.
    sleep(Duration::from_millis(fastrand::u64(300..400)));
    let created = Timestamp::now();
    let pod = namespace.start(spec);
    let time = started_since(&pod, created);
    verify(&pod.main().dir("v"));
    pod.delete();
    time
}

/// The three kinds of pod take turns, so that a change in the node's load falls on all alike.
pub fn own_pods(table: &mut Table) {
    let namespace = Namespace::new("start");
    namespace.allow(ACCOUNT, SECRET, &["db"]);
    let secret = Secret::new(&namespace, "db", SMALL);
    let mut times: [Vec<Duration>; 3] = Default::default();
    for trial in 0..30 {
        let ours = spec(&format!("driver-{trial}")).volume("v", &[("secrets", "db")]);
        times[0].push(time_start(&namespace, &ours, |volume| secret.verify(&[secret.within(volume)])));
        let theirs = spec(&format!("kubelet-{trial}")).any_volume("v", built_in("db"));
        times[1].push(time_start(&namespace, &theirs, |volume| secret.verify(std::slice::from_ref(volume))));
        times[2].push(time_start(&namespace, &spec(&format!("bare-{trial}")), |_| {}));
    }
    let [ours, theirs, bare] = times.map(Figure::times);
    table.row("pod creation to first instruction", ours).beside(&theirs).floor(&bare).chart();
}

/// What 250 volumes, in ten pods, cost a pod that has none.
pub fn other_pods(table: &mut Table) {
    let namespace = Namespace::new("others");
    namespace.allow(ACCOUNT, SECRET, &["db"]);
    let mut secret = Secret::new(&namespace, "db", SMALL);
    let starts = || {
        Figure::times((0..20).map(|_| time_start(&namespace, &spec(&format!("other-{}", fastrand::u32(..))), |_| {})))
    };
    let floor = starts();
    let [ours, theirs] = [true, false].map(|ours| {
        let add = |spec: PodSpec, n| match ours {
            true => spec.volume(&format!("v{n}"), &[("secrets", "db")]),
            false => spec.any_volume(&format!("v{n}"), built_in("db")),
        };
        let pods = in_parallel(0..10, |n| namespace.run(&(0..25).fold(PodSpec::new(&format!("holder-{n}")), add)));
        // Kubelet publishes each volume again a few times just after its pod starts.
        sleep(Duration::from_secs(5));
        let still = starts();
        let rotate = || {
            secret.write(SMALL);
            sleep(Duration::from_millis(500));
        };
        let rotating = meanwhile(rotate, starts);
        if ours {
            secret.arrival(&pods.iter().map(|pod| secret.within(&pod.target("v0"))).collect::<Vec<_>>());
        }
        pods.iter().for_each(Pod::delete);
        pods.iter().for_each(Pod::wait_until_gone);
        [still, rotating]
    });
    for ((state, ours), theirs) in ["", ", two rotations a second"].into_iter().zip(ours).zip(theirs) {
        table.row(format!("start of another pod beside 250 volumes{state}"), ours).beside(&theirs).floor(&floor);
    }
}

/// Runs `work` while pods wait minutes for their Secrets.
pub fn with_waiting_pods(table: &mut Table, work: impl FnOnce(&mut Table)) {
    let wait = |seconds: u64| {
        let namespace = Namespace::new("wait");
        namespace.allow(ACCOUNT, SECRET, &["late"]);
        let ours = namespace.start(&spec("driver").volume("v", &[("secrets", "late")]));
        let theirs = namespace.start(&spec("kubelet").any_volume("v", built_in("late")));
        sleep(Duration::from_secs(seconds));
        assert!(!ours.has_started() && !theirs.has_started(), "a pod started without its Secret");
        let created = Timestamp::now();
        let secret = Secret::new(&namespace, "late", SMALL);
        let times = [&ours, &theirs].map(|pod| Figure::times([started_since(pod, created)]));
        secret.verify(&[secret.within(&ours.main().dir("v")), theirs.main().dir("v")]);
        (seconds, times)
    };
    thread::scope(|scope| {
        let waiting = scope.spawn(|| in_parallel([150, 180, 210], wait));
        work(table);
        for (seconds, [ours, theirs]) in waiting.join().expect("the waiting pods") {
            table.row(format!("pod start after its Secret, missing for {seconds} s, is created"), ours).beside(&theirs);
        }
    });
}
