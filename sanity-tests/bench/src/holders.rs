//! The time that `downward-csi holders` takes for 100 pods whose containers have just started under `onRestart`.

use std::time::{Duration, Instant};

use sanity_tests::Namespace;

use crate::rotation::{SMALL, Secret};
use crate::site::PODS;
use crate::table::{Figure, Table};

const TRIALS: usize = 20;

pub fn run(table: &mut Table, namespace: &Namespace, secret: &mut Secret) {
    table.row("`holders` for 100 pods, all current", Figure::times((0..TRIALS).map(|_| ask(namespace, "current"))));
    let just_after_a_rotation = (0..TRIALS).map(|_| {
        secret.write(SMALL);
        ask(namespace, "old")
    });
    table.row("`holders` for 100 pods, just after a rotation", Figure::times(just_after_a_rotation));
}

/// The time from the command's start to its exit. Every pod must have this state.
fn ask(namespace: &Namespace, state: &str) -> Duration {
    let start = Instant::now();
    let ran = namespace.cli("holders secret/db -o json");
    let time = start.elapsed();
    assert_eq!(ran.columns(&["state"]), [state; PODS], "{}", ran.err);
    time
}
