//! Checks `holders` against the variables that kubelet really sets. Each random container has a *twin*: the same
//! container, started with the changed object. `holders` must not call a container `current` if its twin gets different
//! variables, and must not call it `old` if its twin gets the same variables.

mod generate;
mod twins;

use std::collections::{BTreeMap, BTreeSet};

use sanity_tests::*;

use self::twins::{CONTAINERS_PER_POD, Environment, Twins};

const PODS_PER_BATCH: usize = 5;
/// Text from the only cause of `unknown` that a retry does not clear.
const AMBIGUOUS: &str = "has several possible sources";

#[derive(Default)]
struct Results {
    /// How many containers had each state, by whether their twins differed.
    states: BTreeMap<(bool, &'static str), usize>,
    wrong: Vec<String>,
}

/// A failure names its pod's seed. `ORACLE_SEED` sets the first one.
///
/// In the soak run the driver is down during every third batch, and so has no record of how those containers started.
#[test]
fn soak_random_containers_are_judged_as_their_twins_show() {
    let _cluster = (is_soak().then(whole_cluster), (!is_soak()).then(shared_cluster));
    let first: usize = std::env::var("ORACLE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let containers = count(60, 2000);
    let seeds = Vec::from_iter(first..first + containers / CONTAINERS_PER_POD);
    let mut results = Results::default();
    twins::load_image();
    for (number, batch) in seeds.chunks(PODS_PER_BATCH).enumerate() {
        run_batch(batch, number % 3 == 1, &mut results);
        println!("by whether the twin differs, up to seed {}: {:?}", batch[batch.len() - 1], results.states);
        assert!(results.wrong.is_empty(), "{} wrong answers:\n{}", results.wrong.len(), results.wrong.join("\n"));
    }
    let seen = |key| results.states.get(&key).copied().unwrap_or(0);
    assert!(seen((true, "old")).min(seen((false, "current"))) > containers / 5, "the changes test too little");
    assert!(seen((true, "unknown")) + seen((false, "unknown")) <= containers / 20, "too many containers are unknown");
}

fn run_batch(seeds: &[usize], is_driver_down: bool, results: &mut Results) {
    let outage = is_driver_down.then(driver::hold);
    let ns = Namespace::new("oracle");
    let ports = json!([{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]);
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "cache"}, "spec": {"ports": ports}});
    let address = api::text(&ns.create(&service)["spec"]["clusterIP"]);
    let pods = in_parallel(seeds, |seed| Twins::start(&ns, *seed, &address));
    let environments = Vec::from_iter(pods.iter().map(Twins::environments));
    let before = if is_driver_down { Vec::new() } else { rows(&ns, "") };

    let changed = Vec::from_iter(pods.iter().flat_map(|pod| &pod.groups).map(|group| &group.changed));
    changed.iter().for_each(|object| twins::write(&ns, object));
    drop(outage);
    let names = Vec::from_iter(changed.iter().map(|object| format!("{}/{}", object.kind.resource, object.name)));
    let [of_changed, of_all] = [&*names.join(" "), ""].map(|objects| rows(&ns, objects));

    for (pod, environments) in pods.iter().zip(environments) {
        for (index, [own, twin]) in environments.iter().enumerate() {
            let [before, state, of_all] = [&before, &of_changed, &of_all].map(|rows| worst(rows, &pod.name, index));
            *results.states.entry((own != twin, state)).or_default() += 1;
            let fault = match own == twin {
                _ if before == "old" => "old before any change",
                true if state == "old" || of_all == "old" => "a false old",
                false if state == "current" || of_all == "current" => "a false current",
                _ => continue,
            };
            let (variables, group, differences) = (&pod.variables[index], pod.group_of(index), differences(own, twin));
            results
                .wrong
                .push(format!("{fault}: c{index} of {}: {differences:?}\n  {variables}\n  {group:?}", pod.name));
        }
    }
}

/// Runs `holders` until no row is `unknown` for a temporary reason, as can happen on a busy machine. Returns the rows.
fn rows(ns: &Namespace, objects: &str) -> Vec<Value> {
    eventually("the driver answers in time", || {
        let rows = ns.cli(format!("holders -o json {objects}").trim_end()).holders();
        let is_passing = |row: &&Value| row["state"] == "unknown" && !api::text(&row["cause"]).contains(AMBIGUOUS);
        rows.iter().find(is_passing).map(Value::to_string).map_or(Ok(rows), Err)
    })
}

/// The worst state among a container's rows. When no object is named, `holders` leaves out the rows that are `current`.
fn worst(rows: &[Value], pod: &str, container: usize) -> &'static str {
    let own = rows.iter().filter(|row| row["pod"] == pod && row["container"] == format!("c{container}"));
    let states = BTreeSet::from_iter(own.map(|row| api::text(&row["state"])));
    assert!(!states.contains("untracked") && !states.contains("delivered"), "{states:?}");
    ["old", "unknown"].into_iter().find(|state| states.contains(*state)).unwrap_or("current")
}

/// Each variable that differs, with the container's value and its twin's.
fn differences<'a>(own: &'a Environment, twin: &'a Environment) -> BTreeMap<&'a String, [Option<&'a String>; 2]> {
    let values = own.keys().chain(twin.keys()).map(|name| (name, [own.get(name), twin.get(name)]));
    values.filter(|(_, [own, twin])| own != twin).collect()
}
