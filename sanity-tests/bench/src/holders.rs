//! The time that `downward-csi holders` takes for 100 pods, and what the driver spends on them while nothing happens.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::{ACCOUNT, Namespace, SECRET, driver};

use crate::crowd::{Crowd, PODS};
use crate::table::{Figure, Table};

const TRIALS: usize = 20;
/// Long enough for kubelet to publish every volume again, which it does each 60 to 90 s.
const IDLE: Duration = Duration::from_secs(120);

pub fn run(table: &mut Table) {
    let namespace = Namespace::new("holders");
    namespace.allow(ACCOUNT, SECRET, &["db"]);
    namespace.put(SECRET, "db", &[("password", "first")]);
    let crowd = Crowd::start(&namespace, "web", |pod| pod.volume("v", &[("secrets", "db")]));
    let pid = driver::container().pid;

    table.row("`holders` for 100 pods, all current", Figure::times((0..TRIALS).map(|_| ask(&namespace, "current"))));
    table.row("the idle driver's CPU, 100 pods, all current", idle_cpu(pid));

    let just_after_a_rotation = (0..TRIALS).map(|trial| {
        namespace.put(SECRET, "db", &[("password", trial.to_string())]);
        ask(&namespace, "old")
    });
    table.row("`holders` for 100 pods, just after a rotation", Figure::times(just_after_a_rotation));
    table.row("the idle driver's CPU, 100 pods, all old", idle_cpu(pid));
    crowd.stop();
}

/// The time from the command's start to its exit. Every pod must have this state.
fn ask(namespace: &Namespace, state: &str) -> Duration {
    let start = Instant::now();
    let ran = namespace.cli("holders secret/db -o json");
    let time = start.elapsed();
    assert_eq!(ran.columns(&["state"]), [state; PODS], "{}", ran.err);
    time
}

fn idle_cpu(pid: u32) -> Figure {
    let before = cpu_time(pid);
    sleep(IDLE);
    Figure::new([100.0 * (cpu_time(pid) - before).div_duration_f64(IDLE)], "% of a core")
}

/// The user and system time of all of the process's threads, those that have ended included.
fn cpu_time(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("read a file in /proc");
    // The fields after the command's name start with the third. The 14th and 15th count hundredths of a second.
    let (_, fields) = stat.rsplit_once(") ").expect("a command's name");
    let ticks: u64 = fields.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().expect("a number")).sum();
    Duration::from_millis(ticks * 10)
}
