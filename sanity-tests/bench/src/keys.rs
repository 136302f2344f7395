//! One adopted pod and a hundred, on a ConfigMap of 2,000 keys. The benchmark plays kubelet.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::node::heap;
use sanity_tests::{CONFIG_MAP, MemoryCgroup, Rig, json};

use crate::rotation::wait_for_each;
use crate::site::{Route, Site};
use crate::table::{Figure, Table};

const KEYS: usize = 2000;
const TRIALS: usize = 10;

pub fn run(table: &mut Table) {
    for mode in ["live", "onRestart"] {
        let [one, many] = [1, 100].map(|pods| measure(mode, pods));
        let works = ["tmpfs and kernel memory", "the driver's heap", "a rotation"];
        for ((work, one), many) in works.into_iter().zip(one).zip(many) {
            table.row(format!("{work}, `{mode}`"), one).beside(&many);
        }
    }
}

fn measure(mode: &'static str, pods: usize) -> [Figure; 3] {
    let (site, rig) = (Site::new(Route::Adopted(mode)), Rig::start(&[]));
    let data = |version: usize| (0..KEYS).map(move |n| (format!("key-{n}"), format!("{n} of {version}")));
    let write = |version| {
        let data: Vec<_> = data(version).collect();
        let object = CONFIG_MAP.object("keys", &Vec::from_iter(data.iter().map(|(key, value)| (&**key, value))));
        let sent = Instant::now();
        site.namespace.put_object(&object);
        sent
    };
    write(0);
    let cgroup = MemoryCgroup::around(rig.pid());
    let pod = |n| site.pod(&format!("p{n}")).any_volume("v", json!({"configMap": {"name": "keys"}}));
    let volumes: Vec<_> = (0..pods).map(|n| rig.pod_from(&site.namespace, pod(n)).own_volume("downward-0")).collect();
    volumes.iter().for_each(|volume| rig.publish(volume));
    // The kernel brings its figures up to date only every few seconds.
    sleep(Duration::from_secs(3));
    let [kernel, heap] = [cgroup.kernel_bytes(), heap(rig.pid())].map(Figure::kib);

    let rotations = Figure::times((1..=TRIALS).map(|version| {
        sleep(Duration::from_millis(500));
        let (sent, first) = (write(version), format!("0 of {version}"));
        let time = wait_for_each(&volumes, |volume| volume.text("key-0") == first) - sent;
        // Check a different subset of the volumes each time, because reading every file of every volume would take
        // minutes.
        for volume in volumes.iter().cycle().skip(version * pods.div_ceil(TRIALS)).take(pods.div_ceil(TRIALS)) {
            assert!(volume.tree() == data(version).collect(), "the wrong files");
        }
        time
    }));
    [kernel, heap, rotations]
}
