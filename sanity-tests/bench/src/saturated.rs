//! A rotation on a node whose CPU is saturated, where the driver's request decides how much of it the driver gets.

use sanity_tests::{Pod, driver, in_parallel, json};

use crate::rotation::{PAUSE, SMALL};
use crate::site::{Route, Site};
use crate::table::Table;

const TRIALS: usize = 15;
const BUSY_PODS: usize = 8;
const VOLUMES: usize = 25;
const USUAL_REQUEST: &str = "100m";

pub fn run(table: &mut Table) {
    let site = Site::new(Route::Adopted("onRestart"));
    let mut secret = site.secret(SMALL);
    let add = |spec, n| site.add_volume(spec, &format!("v{n}"), "db");
    let holders = in_parallel(0..4, |n| site.namespace.run(&(0..VOLUMES).fold(site.pod(&format!("holder-{n}")), add)));
    let volumes = holders.iter().flat_map(|pod| (0..VOLUMES).map(move |n| (pod, format!("v{n}"))));
    let directories = Vec::from_iter(volumes.map(|(pod, volume)| site.directory(pod, &volume, &secret)));

    for request in [USUAL_REQUEST, "10m"] {
        let _changed =
            (request != USUAL_REQUEST).then(|| driver::with_value("resources.requests.cpu", request, USUAL_REQUEST));
        let busy = saturate(&site);
        let [figure, floor] = secret.time_beside_a_watch(&directories, SMALL, TRIALS, PAUSE / 2);
        table
            .row(format!("4 KiB update of 100 `onRestart` volumes, with a request of {request}"), figure)
            .beside(&floor);
        stop(&busy);
    }
    stop(&holders);
}

/// Starts pods that request most of the node's CPU between them, and use all that they can get.
fn saturate(site: &Site) -> Vec<Pod> {
    let cores = std::thread::available_parallelism().expect("count the cores").get();
    let resources = json!({"resources": {"requests": {"cpu": format!("{}m", cores * 800 / BUSY_PODS)}}});
    let spin = format!("for n in $(seq {cores}); do while :; do :; done & done");
    in_parallel(0..BUSY_PODS, |n| {
        site.namespace.run(&site.pod(&format!("busy-{n}")).with_container(resources.clone()).script(&spin))
    })
}

fn stop(pods: &[Pod]) {
    pods.iter().for_each(Pod::delete);
    pods.iter().for_each(Pod::wait_until_gone);
}
