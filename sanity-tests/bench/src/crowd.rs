//! 100 pods of one ReplicaSet and one service account, on the real kubelet.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::audit::{Mark, Request};
use sanity_tests::{ACCOUNT, Files, Namespace, Pod, PodSpec, SECRET, api, driver, eventually};

use crate::observe::{resident, tmpfs};
use crate::rotation::{LARGE, PAUSE, SMALL, Secret, bare_watch, built_in};
use crate::table::{Figure, Table};

pub const PODS: usize = 100;
const IDLE: Duration = Duration::from_secs(300);

/// Kubelet's time and the floor, for one size of Secret.
struct Baseline {
    size: usize,
    kubelet: Figure,
    floor: Figure,
}

/// The 100 pods.
pub struct Crowd<'a> {
    namespace: &'a Namespace,
    name: &'static str,
    pods: Vec<Pod>,
}

impl<'a> Crowd<'a> {
    pub fn start(namespace: &'a Namespace, name: &'static str, volumes: impl FnOnce(PodSpec) -> PodSpec) -> Self {
        let mut set = volumes(PodSpec::new(name)).workload("ReplicaSet");
        set["spec"]["replicas"] = PODS.into();
        namespace.create(&set);
        let pods = eventually("every pod exists", || {
            Some(namespace.pods(&format!("app={name}"))).filter(|pods| pods.len() == PODS)
        });
        pods.iter().for_each(|pod| drop(pod.main()));
        // Kubelet syncs each pod again a few times just after it starts.
        sleep(Duration::from_secs(15));
        Self { namespace, name, pods }
    }

    fn each(&self, files: impl Fn(&Pod) -> Files) -> Vec<Files> {
        self.pods.iter().map(files).collect()
    }

    pub fn stop(self) {
        api::delete(&self.namespace.path("apps/v1", &format!("replicasets/{}", self.name)));
        self.pods.iter().for_each(Pod::wait_until_gone);
    }
}

/// What the API server's audit log has since a mark.
struct Requests {
    /// With the driver's own account or with a pod's token.
    driver: Vec<Request>,
    kubelet: Vec<Request>,
}

impl Requests {
    fn since(mark: Mark, namespace: &Namespace) -> Self {
        let by = |user: &str| mark.since(&format!("\"user\":{{\"username\":\"system:{user}"));
        let driver = [driver::NAMESPACE, &namespace.name].map(|namespace| by(&format!("serviceaccount:{namespace}:")));
        Self { driver: driver.concat(), kubelet: by("node:") }
    }

    /// The driver's, and kubelet's for Secrets.
    fn row(&self, table: &mut Table, work: &str, counts: impl Fn(&Request) -> bool) {
        let theirs = self.kubelet.iter().filter(|request| request.resource == "secrets" && counts(request)).count();
        table
            .row(work, Figure::count(self.driver.iter().filter(|request| counts(request)).count()))
            .beside(&Figure::count(theirs));
    }

    /// A pod with a built-in volume and no token of its own would cause none of these.
    fn token_row(&self, table: &mut Table, work: &str) {
        let tokens = self.kubelet.iter().filter(|request| request.resource == "serviceaccounts/token").count();
        table.row(work, Figure::count(tokens));
    }
}

pub fn run(table: &mut Table) {
    let namespace = Namespace::new("crowd");
    namespace.allow(ACCOUNT, SECRET, &["ours", "context"]);
    let (mut ours, mut theirs) = (Secret::new(&namespace, "ours", LARGE), Secret::new(&namespace, "theirs", LARGE));
    let one_copy = Figure::kib(LARGE as u64);

    let mark = Mark::now();
    let crowd = Crowd::start(&namespace, "both", |pod| {
        pod.volume("v", &[("secrets", "ours")]).any_volume("k", built_in("theirs"))
    });
    let requests = Requests::since(mark, &namespace);
    requests.row(table, "API requests when 100 pods start", |_| true);
    requests.token_row(table, "kubelet's token requests for the driver, then");

    let (targets, built_ins) = (crowd.each(|pod| ours.within(&pod.target("v"))), crowd.each(|pod| pod.main().dir("k")));
    ours.verify(&targets);
    theirs.verify(&built_ins);
    let kubelet_tmpfs = tmpfs(&built_ins);
    table
        .row("tmpfs for 100 pods and a 500 KiB Secret, `onRestart`", tmpfs(&targets))
        .beside(&kubelet_tmpfs)
        .floor(&one_copy)
        .chart();
    let pid = driver::container().pid;
    table.row("the driver's resident memory, 100 pods", Figure::kib(resident(pid)));

    // The driver is idle while kubelet's own Secret is rotated, which makes kubelet send nothing either.
    let (mark, idle_from) = (Mark::now(), Instant::now());
    let large = theirs.time_each(&built_ins, LARGE);
    let small = [(); 2].map(|()| theirs.time_each(&built_ins, SMALL)).concat();
    sleep(IDLE.saturating_sub(idle_from.elapsed()));
    let requests = Requests::since(mark, &namespace);
    requests.row(table, "API requests in 5 idle minutes, 100 pods: watch renewals", |request| {
        request.verb == "watch" && request.open
    });
    requests.row(table, "API requests in 5 idle minutes: all others", |request| request.verb != "watch");
    requests.token_row(table, "kubelet's token requests for the driver, then");

    let mark = Mark::now();
    ours.time_all(&targets, SMALL, 1, PAUSE);
    theirs.write(SMALL);
    sleep(Duration::from_secs(2));
    Requests::since(mark, &namespace).row(table, "API requests for one rotation", |request| request.verb != "watch");

    let baselines = [(SMALL, small), (LARGE, large)].map(|(size, times)| Baseline {
        size,
        kubelet: Figure::times(times),
        floor: bare_watch(&namespace, size, 30),
    });
    rotations(table, "onRestart", &mut ours, &targets, &baselines);
    table.row("the driver's resident memory, 100 pods, after those updates", Figure::kib(resident(pid)));
    crowd.stop();

    let context = Secret::new(&namespace, "context", LARGE);
    let crowd = Crowd::start(&namespace, "live", |pod| {
        (pod.volume("v", &[("secrets", "ours"), ("refresh", "live")]))
            .volume("c", &[("secrets", "context"), ("owners", "direct"), ("topology", "all")])
    });
    let (live, with_context) =
        (crowd.each(|pod| ours.within(&pod.main().dir("v"))), crowd.each(|pod| context.within(&pod.target("c"))));
    ours.verify(&live);
    context.verify(&with_context);
    for (work, volumes) in [("`onRestart`, with owners and topology", &with_context), ("`live`", &live)] {
        table
            .row(format!("tmpfs for 100 pods and a 500 KiB Secret, {work}"), tmpfs(volumes))
            .beside(&kubelet_tmpfs)
            .floor(&one_copy);
    }
    rotations(table, "live", &mut ours, &live, &baselines);
    crowd.stop();
}

fn rotations(table: &mut Table, mode: &str, secret: &mut Secret, directories: &[Files], baselines: &[Baseline]) {
    for Baseline { size, kubelet, floor } in baselines {
        // 100 large live volumes would fill the namespace's limit with generations that are in their grace.
        let (trials, pause) = if *size == SMALL { (100, PAUSE) } else { (30, PAUSE * 4) };
        let figure = secret.time_all(directories, *size, trials, pause);
        let row = table.row(format!("{} KiB update until all 100 pods have it, `{mode}`", size >> 10), figure);
        row.beside(kubelet).floor(floor).charted = *size == SMALL;
    }
}
