//! Random writes and kills on the real cluster. `SEED` sets the random seed.

use std::collections::BTreeSet;

use sanity_tests::*;

use super::app::{self, App, BAD, ROLLED_FOR, ROUTES, server_of};

#[test]
fn soak_after_random_steps_every_program_has_the_newest_value_and_no_rollout_was_needless() {
    let steps = count(0, 200);
    // A quick run shares the cluster, and so kills nothing.
    let _cluster = if steps == 0 { (Some(shared_cluster()), None) } else { (None, Some(whole_cluster())) };
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    in_parallel(["none", "onRestart", "never", "live"].into_iter().take(count(1, 4)).zip(0..), |(adopt, lane)| {
        run(adopt, steps.div_ceil(4).max(5), steps > 0 && lane == 0, &mut fastrand::Rng::with_seed(seed * 4 + lane));
    });
}

fn run(adopt: &str, steps: usize, kills: bool, random: &mut fastrand::Rng) {
    let ns = app::tenant("seeded", adopt);
    // The Deployment gets a random route, which may use every key of the Secret. The StatefulSet uses only `key`.
    let routes = [ROUTES[random.usize(..ROUTES.len())], app::Route::Env];
    let apps = [("Deployment", routes[0]), ("StatefulSet", routes[1])];
    let apps = apps.map(|(kind, route)| App::start(&ns, kind, &server_of(&ns.secret, &kind.to_lowercase(), route), 1));
    apps.iter().for_each(|app| app.wait_for("v1"));
    let templates = apps.each_ref().map(|app| api::watch(app.path.rsplit_once('/').unwrap().0, &app.name));
    // `changes` has the versions at which any key changed, and the versions at which `key` changed.
    let (mut value, mut other, mut changes) = ("v1".to_owned(), 0, [BTreeSet::new(), BTreeSet::new()]);
    for step in 0..=steps {
        let (before, last) = ((value.clone(), other), step == steps);
        match random.u8(..12) {
            _ if last => value = "last".to_owned(),
            0..=2 => value = format!("v{}", random.u8(1..4)),
            3 => value = BAD.to_owned(),
            4 => other += 1,
            5 => ns.delete(SECRET, &ns.secret),
            6 => drop(api::patch(&ns.secret_path(), &json!({"metadata": {"labels": {"step": step.to_string()}}}))),
            7 if kills && random.bool() => driver::controller().main().kill(),
            7 if kills => driver::pod_on(random.choice([NODE_1, NODE_2]).unwrap()).main().kill(),
            // The time between two steps is part of the input: some come together, and some meet a rollout.
            _ => std::thread::sleep(std::time::Duration::from_secs(random.u64(2..12))),
        }
        let version = ns.put(SECRET, &ns.secret, &[("key", &value), ("other", &other.to_string())]);
        let version: u64 = api::text(&version["metadata"]["resourceVersion"]).parse().unwrap();
        changes[0].extend((step == 0 || before != (value.clone(), other)).then_some(version));
        changes[1].extend((before.0 != value).then_some(version));
    }
    let object = format!("secret/{}", ns.secret);
    ns.cli(&format!("holders {object} --wait --timeout 12m")).exits(0);
    for ((app, events), changes) in apps.iter().zip(templates).zip(changes) {
        app.wait_for("last");
        api::delete(&app.path);
        let events = events.take_while(|event| event["type"] != "DELETED");
        let stamps = events.filter_map(|event| {
            let stamp = event["object"]["spec"]["template"]["metadata"]["annotations"][ROLLED_FOR].as_str()?;
            // The annotation may also name the object's deletion, if a node still reports that when the new object is
            // rolled out. A deletion alone must not cause a rollout.
            let version = stamp.strip_prefix(&format!("{object}@"))?.trim_end_matches(&format!(", {object}@deleted"));
            Some(version.parse::<u64>().unwrap_or_else(|_| panic!("{} was rolled for {stamp}", app.name)))
        });
        // A revert restores an earlier value of the annotation. Between any two other values, something that the pods
        // use must have changed.
        let stamps: BTreeSet<_> = stamps.collect();
        println!("{adopt} {}: {} rollouts for {} changes", app.name, stamps.len(), changes.len());
        for (earlier, stamp) in std::iter::once(&0).chain(&stamps).zip(&stamps) {
            assert!(
                changes.range(earlier + 1..=*stamp).next().is_some(),
                "{} was rolled for nothing at {stamp}",
                app.name
            );
        }
    }
}
