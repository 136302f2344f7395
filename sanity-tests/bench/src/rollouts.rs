//! The time and the requests that the controller adds to the rollouts of one workload and of ten.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::audit::Mark;
use sanity_tests::{Namespace, SECRET, api, driver, eventually};

use crate::deployment::Deployment;
use crate::site;
use crate::table::{Figure, Table, Tables};

/// How long the controller waits for further writes before it starts a rollout.
pub const QUIET: Duration = Duration::from_secs(5);
/// How long a trial pod must stay ready, with the chart's defaults.
const TRIAL: Duration = Duration::from_secs(30);
const REPLICAS: usize = 10;
const ROUNDS: usize = 3;
const WORKLOADS: usize = 10;

pub fn run(tables: &mut Tables) {
    one_workload(tables);
    ten_workloads(&mut tables.rollouts);
}

/// A namespace whose changes are rolled out automatically, with the Secret `db`.
pub fn namespace() -> Namespace {
    let namespace = Namespace::new("rolled");
    site::label_on_change(&namespace, "roll");
    namespace.put(SECRET, "db", &[("key", "first")]);
    namespace
}

fn one_workload(Tables { rollouts: table, driver: own, .. }: &mut Tables) {
    let namespace = &namespace();
    let web = Deployment::start(namespace, "web", REPLICAS);
    let (mut starts, mut totals, mut floors, mut requests) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        floors.push(web.time_restart() + QUIET + TRIAL);
        namespace.cli("holders secret/db --wait").exits(0);

        let (mark, sent) = (Mark::now(), Instant::now());
        namespace.put(SECRET, "db", &[("key", round.to_string())]);
        starts.push(web.until(|state| state["status"]["readyReplicas"] != REPLICAS) - sent - QUIET);
        totals.push(finished(namespace, round + 1) - sent);
        web.settle();
        requests.push(controllers_requests(mark) as f64);
    }
    own.row("from a write until its rollout starts, beyond the quiet time", Figure::times(starts));
    table.row("from a write until ten replicas are current", Figure::times(floors)).beside(&Figure::times(totals));
    own.row("the controller's requests for one rollout of ten replicas", Figure::new(requests, ""));
}

fn ten_workloads(table: &mut Table) {
    let namespace = &namespace();
    let workloads = Vec::from_iter((0..WORKLOADS).map(|n| Deployment::start(namespace, &format!("web-{n}"), 3)));
    let floor = QUIET + workloads.iter().map(|workload| workload.time_restart() + TRIAL).sum();
    let sent = Instant::now();
    namespace.put(SECRET, "db", &[("key", "second")]);
    let total = finished(namespace, WORKLOADS) - sent;
    table
        .row("from a write until ten workloads of three replicas are current", Figure::times([floor]))
        .beside(&Figure::times([total]));
}

/// Returns the time at which the namespace has had this many finished rollouts. Every pod must then be current.
fn finished(namespace: &Namespace, count: usize) -> Instant {
    let path = namespace.path("v1", "events?fieldSelector=reason%3DRolloutFinished&watch=1&timeoutSeconds=900");
    api::open_watch(&path).expect("open a watch").nth(count - 1).expect("every rollout finishes");
    let time = Instant::now();
    let rotation = namespace.path("downward.csi/v1alpha1", "rotations/secret-db");
    eventually("the Rotation is complete", || api::get(&rotation)["status"]["phase"] == "Complete");
    namespace.cli("holders secret/db --wait").exits(0);
    time
}

/// Counts the controller's requests since the mark, and prints them by kind. The renewals of its watches and of its
/// Lease are left out, because they go on at the same rate when there is no rollout.
fn controllers_requests(mark: Mark) -> usize {
    // The API server logs a request only after it has answered.
    sleep(Duration::from_secs(1));
    let account = format!("\"username\":\"system:serviceaccount:{}:downward-csi-controller\"", driver::NAMESPACE);
    let mut counts = BTreeMap::<_, usize>::new();
    for request in mark.since(&account).into_iter().filter(|it| it.verb != "watch" && it.resource != "leases") {
        *counts.entry(format!("{} {}", request.verb, request.resource)).or_default() += 1;
    }
    eprintln!("    the controller's requests: {counts:?}");
    counts.values().sum()
}
