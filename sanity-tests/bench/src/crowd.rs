//! 100 pods of one ReplicaSet and one service account, on the real kubelet, by each route in turn.

use std::thread::sleep;
use std::time::Duration;

use sanity_tests::audit::Mark;
use sanity_tests::{Files, Pod, api, driver, eventually};

use crate::holders;
use crate::idle::Idle;
use crate::observe::{kernel_memory, resident};
use crate::requests::Requests;
use crate::rotation::{LARGE, PAUSE, SMALL, Secret};
use crate::site::{PODS, Route, Site};
use crate::table::{Figure, Table, Tables};

const IDLE_MINUTES: usize = 3;

struct Crowd<'a> {
    site: &'a Site,
    secret: Secret<'a>,
    pods: Vec<Pod>,
    directories: Vec<Files>,
    /// The API requests that starting the pods caused.
    requests: Requests,
    /// The memory use with the Secret's initial size of 500 KiB.
    memory: Figure,
}

/// The figures of the pods that kubelet serves.
struct Baseline {
    requests: Requests,
    memory: Figure,
    idle: Idle,
    rotation: Figure,
    small: Figure,
    large: Figure,
}

impl<'a> Crowd<'a> {
    fn start(site: &'a Site) -> Self {
        let (secret, mark) = (site.secret(LARGE), Mark::now());
        let mut set = site.pod_with("web", &secret.name).workload("ReplicaSet");
        set["spec"]["replicas"] = PODS.into();
        site.namespace.create(&set);
        let pods =
            eventually("every pod exists", || Some(site.namespace.pods("app=web")).filter(|pods| pods.len() == PODS));
        pods.iter().for_each(|pod| drop(pod.main()));
        // Kubelet syncs each pod again a few times just after it starts.
        sleep(Duration::from_secs(10));
        let directories: Vec<_> = pods.iter().map(|pod| site.directory(pod, "v", &secret)).collect();
        secret.verify(&directories);
        let (requests, memory) = (Requests::since(mark, &site.namespace), kernel_memory(&directories));
        Self { site, secret, pods, directories, requests, memory }
    }

    /// Updates the Secret once. Returns the time until every pod has the update, and the number of requests that it
    /// caused.
    fn rotate_once(&mut self, size: usize) -> (Figure, Figure) {
        let mark = Mark::now();
        let times = self.secret.time_each(&self.directories, size);
        // A request is logged only after its answer.
        sleep(Duration::from_secs(1));
        (Figure::times(times), Requests::since(mark, &self.site.namespace).but_watches())
    }

    fn start_rows(&self, table: &mut Table, baseline: &Baseline) {
        let route = self.site.route;
        let work = format!("API requests when 100 pods start, {route}");
        table.row(work, self.requests.all()).beside(&baseline.requests.all());
        let work = format!("kubelet's token requests then, {route}");
        table.row(work, self.requests.tokens()).beside(&baseline.requests.tokens());
        let work = format!("tmpfs and kernel memory for 100 pods and 500 KiB, {route}");
        table.row(work, self.memory.clone()).beside(&baseline.memory).floor(&Figure::kib(LARGE as u64)).charted =
            route == Route::Adopted("live");
    }

    fn rotation_rows(&mut self, table: &mut Table, baseline: &Baseline) {
        let route = self.site.route;
        table
            .row(format!("API requests for one rotation, {route}"), self.rotate_once(SMALL).1)
            .beside(&baseline.rotation);
        for (size, trials, kubelet) in [(SMALL, 100, &baseline.small), (LARGE, 50, &baseline.large)] {
            // A `live` volume is limited to a sustained rate of one change a second.
            let is_live = matches!(route, Route::Adopted("live") | Route::Token("live"));
            let pause = if size == SMALL && !is_live { PAUSE / 2 } else { PAUSE * 2 };
            let [figure, floor] = self.secret.time_beside_a_watch(&self.directories, size, trials, pause);
            let work = format!("{} KiB update until all 100 pods have it, {route}", size >> 10);
            table.row(work, figure).beside(kubelet).floor(&floor).charted = size == SMALL;
        }
    }

    fn stop(self) {
        api::delete(&self.site.namespace.path("apps/v1", "replicasets/web"));
        self.pods.iter().for_each(Pod::wait_until_gone);
    }
}

pub fn run(tables: &mut Tables) {
    let baseline = not_adopted();
    adopted_live(tables, &baseline);
    adopted_on_restart(tables, &baseline);
    for mode in ["onRestart", "live"] {
        let site = Site::new(Route::Token(mode));
        let mut crowd = Crowd::start(&site);
        crowd.start_rows(&mut tables.tokens, &baseline);
        crowd.rotation_rows(&mut tables.tokens, &baseline);
        crowd.stop();
    }
}

fn not_adopted() -> Baseline {
    let site = Site::new(Route::Kubelet);
    let mut crowd = Crowd::start(&site);
    let idle = Idle::measure(&site.namespace, IDLE_MINUTES);
    let [(small, rotation), (large, _)] = [SMALL, LARGE].map(|size| crowd.rotate_once(size));
    let (requests, memory) = (crowd.requests.clone(), crowd.memory.clone());
    crowd.stop();
    Baseline { requests, memory, idle, rotation, small, large }
}

fn adopted_live(Tables { adopted, driver: own, .. }: &mut Tables, baseline: &Baseline) {
    let site = Site::new(Route::Adopted("live"));
    let mut crowd = Crowd::start(&site);
    crowd.start_rows(adopted, baseline);
    let pid = driver::container().pid;
    own.row("resident memory, 100 pods and 500 KiB", Figure::kib(resident(pid)));

    let (idle, theirs) = (Idle::measure(&site.namespace, IDLE_MINUTES), &baseline.idle);
    adopted.row("CPU of kubelet and the driver, 100 idle pods", idle.both).beside(&theirs.kubelet);
    adopted.row("of that, kubelet's", idle.kubelet).beside(&theirs.kubelet);
    adopted
        .row(format!("API requests in {IDLE_MINUTES} idle minutes"), idle.requests.all())
        .beside(&theirs.requests.all());
    own.row("CPU, with no volumes", theirs.driver.clone());
    own.row("CPU, 100 idle pods", idle.driver);

    crowd.rotation_rows(adopted, baseline);
    own.row("resident memory, 100 pods, after 150 updates", Figure::kib(resident(pid)));
    crowd.stop();
}

fn adopted_on_restart(Tables { adopted, driver: own, .. }: &mut Tables, baseline: &Baseline) {
    let site = Site::new(Route::Adopted("onRestart"));
    let mut crowd = Crowd::start(&site);
    crowd.start_rows(adopted, baseline);
    holders::run(own, &site.namespace, &mut crowd.secret);
    crowd.rotation_rows(adopted, baseline);
    crowd.stop();
}
