//! Half an hour in which adopted pods come and go while their Secrets rotate, under `on-change=roll`. It fails if anything
//! that the driver or the controller holds grows.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::{ACCOUNT, Pod, PodSpec, SECRET, adoption, api, driver, eventually_eq, json, mounts};

use crate::observe::{open_files, resident};
use crate::rotation::{SMALL, Secret};
use crate::site::{self, Route, Site};

const MINUTES: u64 = 30;
const PODS: usize = 20;
const SECRETS: [&str; 4] = ["a", "b", "c", "d"];
const MODES: [&str; 3] = ["onRestart", "live", "never"];
const READINGS: [&str; 6] =
    ["resident KiB", "open files", "mounts", "watches", "held KiB", "the controller's resident KiB"];

pub fn run() {
    // Each pod's own label wins over the namespace's.
    let Site { namespace, .. } = Site::new(Route::Adopted("live"));
    namespace.allow(ACCOUNT, SECRET, &SECRETS);
    let mut secrets = SECRETS.map(|name| Secret::new(&namespace, name, SMALL));
    site::label_on_change(&namespace, "roll");
    // This workload's Secret changes constantly, so the controller rolls it at the highest rate that it allows.
    let rolled = PodSpec::new("rolled").with_container(json!({"envFrom": [{"secretRef": {"name": "variables"}}]}));
    namespace.put(SECRET, "variables", &[("key", "0")]);
    namespace.create(&rolled.workload("Deployment"));
    let rolled = namespace.path("apps/v1", "deployments/rolled");
    let (pid, controller, start) = (driver::container().pid, driver::controller().main().pid, Instant::now());
    let read = || {
        let metrics = driver::metrics();
        let (files, mounts) = (open_files(pid) as u64, mounts(pid, "/").len() as u64);
        let (watches, held) = (metrics.count("watches", &[]), metrics.count("held_bytes", &[]));
        [resident(pid) >> 10, files, mounts, watches, held >> 10, resident(controller) >> 10]
    };
    let (mut pods, mut samples) = (VecDeque::<Pod>::new(), Vec::new());
    let mut made = 0;
    while (samples.len() as u64) < MINUTES {
        let secret = &mut secrets[made % SECRETS.len()];
        let mode = MODES[made % MODES.len()];
        let mut spec = PodSpec::new(&format!("pod-{made}")).any_volume("adopted", adoption::secret(&secret.name));
        spec.0["metadata"]["labels"][adoption::LABEL] = mode.into();
        // The driver reads the Secret for the volume `v` with the pod's token.
        let pod =
            namespace.run(&spec.volume("v", &[("secrets", &secret.name), ("refresh", mode), ("owners", "chain")]));
        secret.verify(&[pod.main().dir("adopted"), pod.target("adopted"), secret.within(&pod.main().dir("v"))]);
        pods.push_back(pod);
        if pods.len() > PODS {
            pods.pop_front().inspect(Pod::delete);
        }
        made += 1;
        namespace.put(SECRET, "variables", &[("key", made.to_string())]);
        for secret in &mut secrets {
            secret.write(SMALL);
            sleep(Duration::from_millis(250));
        }
        if start.elapsed().as_secs() / 60 > samples.len() as u64 {
            samples.push(read());
            eprintln!("    minute {}: {:?}", samples.len(), samples.last());
        }
    }
    assert_eq!(driver::container().pid, pid, "the driver was restarted");

    // From the sixth rollout in a row, the controller doubles its pause each time.
    let rollouts = api::list(&namespace.path("v1", "events?fieldSelector=reason%3DRolloutStarted")).len();
    assert!(rollouts >= 10, "only {rollouts} rollouts");
    println!("{made} pods, {} rotations and {rollouts} rollouts in {MINUTES} minutes.\n", made * SECRETS.len());
    println!("| most of | minutes 1 to 10 | 11 to 20 | 21 to 30 |\n|---|---|---|---|");
    let most = |index: usize| {
        samples.chunks(10).filter_map(|third| third.iter().map(|sample| sample[index]).max()).collect::<Vec<_>>()
    };
    for (index, name) in READINGS.iter().enumerate() {
        println!("| {name} | {} |", most(index).iter().map(u64::to_string).collect::<Vec<_>>().join(" | "));
    }
    for (index, name) in READINGS.iter().enumerate() {
        // Allow a margin, because a sample can coincide with a pod's start or a rotation, which briefly use more.
        assert!(most(index)[2] <= most(index)[0] * 5 / 4 + 4, "{name} grew");
    }
    api::delete(&rolled);
    pods.iter().for_each(Pod::delete);
    eventually_eq("the driver holds nothing", [0, 0], || [read()[3], read()[4]]);
}
