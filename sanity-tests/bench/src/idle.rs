//! Measures the resources that kubelet and the driver use while idle.

use std::thread::sleep;
use std::time::Duration;

use sanity_tests::audit::Mark;
use sanity_tests::{Namespace, driver};

use crate::observe::{cpu_time, kubelet_pid};
use crate::requests::Requests;
use crate::table::Figure;

const MINUTE: Duration = Duration::from_secs(60);

/// The measurements of an idle period. Each minute is one trial.
pub struct Idle {
    pub kubelet: Figure,
    pub driver: Figure,
    pub both: Figure,
    pub requests: Requests,
}

impl Idle {
    pub fn measure(namespace: &Namespace, minutes: usize) -> Self {
        let (mark, pids) = (Mark::now(), [kubelet_pid(), driver::container().pid]);
        let minute = |_| {
            let before = pids.map(cpu_time);
            sleep(MINUTE);
            [0, 1].map(|n| 100.0 * (cpu_time(pids[n]) - before[n]).div_duration_f64(MINUTE))
        };
        let minutes: Vec<_> = (0..minutes).map(minute).collect();
        let figure = |of: fn(&[f64; 2]) -> f64| Figure::new(minutes.iter().map(of), "% of a core");
        Self {
            kubelet: figure(|[kubelet, _]| *kubelet),
            driver: figure(|[_, driver]| *driver),
            both: figure(|[kubelet, driver]| kubelet + driver),
            requests: Requests::since(mark, namespace),
        }
    }
}
