//! Runs the engine against a simulated cluster.
//!
//! `pods.rs` simulates kubelet and the driver, and `apps.rs` simulates Kubernetes' workload controllers with their real
//! arithmetic. `world.rs` runs the engine as the controller does. The tests count how many healthy pods are lost.

mod apps;
mod bad_values;
mod good_values;
mod kinds;
mod late_status;
mod messages;
mod pods;
mod rotations;
mod seeded;
mod steering;
mod world;

use self::apps::{App, Shape, Sickness};
use self::pods::Fault;
use self::world::{Cluster, World};
use crate::plan::{Reason, State};
use crate::rotation::Phase;

const DB: &str = "db";
const SURGE: Shape = Shape::Deployment { max_surge: 25, max_unavailable: 25 };
const NO_SURGE: Shape = Shape::Deployment { max_surge: 0, max_unavailable: 25 };
const ORDERED: Shape = Shape::StatefulSet { is_ordered: true };
const SHAPES: [Shape; 8] = [
    SURGE,
    NO_SURGE,
    Shape::Deployment { max_surge: 25, max_unavailable: 100 },
    Shape::Recreate,
    ORDERED,
    Shape::StatefulSet { is_ordered: false },
    Shape::DaemonSet { surges: false },
    Shape::DaemonSet { surges: true },
];
const FAULTS: [Fault; 5] =
    [Fault::CrashesAtOnce, Fault::CrashesLate, Fault::NeverReady, Fault::FailsLiveness, Fault::CrashesWithoutProbe];
/// A number of seconds that is longer than any deadline, and longer than kubelet's longest back-off.
const LONG: u64 = 1500;

/// A cluster with one namespace, whose workloads all use the Secret `db` and are ready.
fn cluster(apps: &[(&str, Shape, u32)]) -> Cluster {
    Cluster::new(vec![World::new(apps.iter().map(|&(name, shape, replicas)| App::new(name, shape, replicas)))])
}
