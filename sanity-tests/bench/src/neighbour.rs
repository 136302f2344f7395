//! One namespace's rotations and publishes, while another keeps the driver as busy as it can.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::{ACCOUNT, CONFIG_MAP, Namespace, Rig, SECRET, eventually_eq, meanwhile};

use crate::rotation::{PAUSE, SMALL, Secret};
use crate::table::{Figure, Table};

const VOLUMES: usize = 100;
const KEYS: usize = 2000;
const INTERVAL: Duration = Duration::from_secs(1);
const TRIALS: usize = 50;

pub fn run(table: &mut Table) {
    let rig = Rig::start(&[]);
    let (busy, quiet) = (Namespace::new("busy"), Namespace::new("quiet"));
    busy.allow(ACCOUNT, CONFIG_MAP, &["keys"]);
    quiet.allow(ACCOUNT, SECRET, &["db"]);
    let keys: Vec<_> = (1..KEYS).map(|n| format!("key-{n}")).collect();
    let update = |version: usize| {
        let version = version.to_string();
        let data: Vec<_> = keys.iter().map(|key| (key.as_str(), "")).chain([("version", version.as_str())]).collect();
        busy.put(CONFIG_MAP, "keys", &data);
    };
    update(0);
    let attributes = [("configMaps", "keys"), ("refresh", "live"), ("shared", "false")];
    let crowd: Vec<_> = (0..VOLUMES).map(|n| rig.mount(&busy, &format!("p{n}"), &attributes)).collect();

    let mut secret = Secret::new(&quiet, "db", SMALL);
    let pod = rig.pod(&quiet, "pod");
    let volume = pod.volume("v", &[("secrets", "db")]);
    rig.publish(&volume);
    let directories = [secret.within(&volume)];
    let mut measure = || {
        let rotations = secret.time_all(&directories, SMALL, TRIALS);
        let publishes = Figure::times((0..TRIALS).map(|_| {
            sleep(PAUSE);
            let (volume, start) = (pod.volume("new", &[("secrets", "db")]), Instant::now());
            rig.publish(&volume);
            let took = start.elapsed();
            secret.verify(&[secret.within(&volume)]);
            rig.unpublish(&volume);
            took
        }));
        [rotations, publishes]
    };

    let at_rest = measure();
    let snapshots = || rig.metrics().count("snapshots_total", &[]) as usize;
    let (before, start, mut version) = (snapshots(), Instant::now(), 0);
    let keep_updating = || {
        version += 1;
        update(version);
        sleep((start + INTERVAL * version as u32).saturating_duration_since(Instant::now()));
    };
    let under_load = meanwhile(keep_updating, measure);
    // Subtract the snapshots made by the quiet namespace's rotations and publishes.
    let (made, end) = (snapshots() - before - 2 * TRIALS, Instant::now());
    eprintln!("    the busy namespace took {made} snapshots for {version} updates in {:.0?}", end - start);
    eventually_eq("the busy namespace has caught up", VOLUMES, || {
        crowd.iter().filter(|volume| volume.text("configMaps/keys/version") == version.to_string()).count()
    });
    eprintln!("    it had the last update {:.0?} later", end.elapsed());

    for ((work, at_rest), under_load) in ["a rotation", "a publish"].into_iter().zip(at_rest).zip(under_load) {
        table.row(format!("{work} in another namespace"), at_rest).beside(&under_load);
    }
}
