//! Six volumes in one pod, so that one test covers every refresh mode with both a Secret and a ConfigMap.
//!
//! Each combination of mode and kind is a *cell*. [`Namespace::put_both`](crate::Namespace::put_both) writes the
//! objects that the volumes name.

use serde_json::Value;

use super::driver;
use super::rig::Rig;
use super::volume::{RigPod, Volume};
use crate::support::files::Files;
use crate::support::wait::{eventually_eq, in_parallel};
use crate::workloads::kind::{CONFIG_MAP, Kind, SECRET};
use crate::workloads::pod::{Container, Pod};
use crate::workloads::pod_spec::PodSpec;

pub const MODES: [&str; 3] = ["onRestart", "live", "never"];

/// One combination of a refresh mode and a kind of object.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub mode: &'static str,
    pub kind: Kind,
}

pub const CELLS: [Cell; 6] = [
    Cell { mode: "onRestart", kind: SECRET },
    Cell { mode: "onRestart", kind: CONFIG_MAP },
    Cell { mode: "live", kind: SECRET },
    Cell { mode: "live", kind: CONFIG_MAP },
    Cell { mode: "never", kind: SECRET },
    Cell { mode: "never", kind: CONFIG_MAP },
];

/// Expands an expected value for each refresh mode into one for each of [`CELLS`].
pub fn by_mode<T: Copy>(on_restart: T, live: T, never: T) -> [T; 6] {
    [on_restart, on_restart, live, live, never, never]
}

impl Cell {
    /// The name of the cell's volume.
    pub fn name(self) -> String {
        format!("{}-{}", self.mode.to_lowercase(), self.kind.resource)
    }

    pub fn refreshes(self) -> bool {
        self.mode != "never"
    }

    fn attributes<'a>(self, objects: &'a str, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        [&[("refresh", self.mode), (self.kind.attribute, objects)], more].concat()
    }
}

/// The six volumes, as one process sees them.
pub struct Cells(pub [(Cell, Files); 6]);

impl Cells {
    fn new(files: impl Fn(Cell) -> Files) -> Self {
        Self(CELLS.map(|cell| (cell, files(cell))))
    }

    /// The object's value in each cell, or `absent`.
    pub fn values(&self, object: &str) -> [String; 6] {
        self.0.each_ref().map(|(cell, files)| {
            match std::fs::read_to_string(files.path(&cell.kind.path(object, "key"))) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => "absent".into(),
                read => read.expect("read a file"),
            }
        })
    }

    /// Waits until the object has this value in every cell that refreshes.
    #[track_caller]
    pub fn wait_for(&self, object: &str, value: &str) {
        eventually_eq(&format!("{object} is refreshed"), [value; 4], || self.values(object)[..4].to_vec());
    }

    /// Each cell's `..meta/snapshot.json`, which differs for each new snapshot.
    pub fn snapshots(&self) -> [Value; 6] {
        self.0.each_ref().map(|(_, files)| files.json("..meta/snapshot.json"))
    }
}

impl PodSpec {
    /// Adds the six volumes. Each names `objects`, and has the attributes in `more` too.
    pub fn cells(self, objects: &str, more: &[(&str, &str)]) -> Self {
        CELLS.iter().fold(self, |spec, cell| spec.volume(&cell.name(), &cell.attributes(objects, more)))
    }
}

impl Container {
    pub fn cells(&self) -> Cells {
        Cells::new(|cell| self.dir(&cell.name()))
    }
}

impl Pod {
    /// The six volumes at their target paths on the node.
    pub fn targets(&self) -> Cells {
        Cells::new(|cell| self.target(&cell.name()))
    }

    /// Waits until the installed driver reports that `cells` of the pod's volumes are blocked for this reason. The
    /// driver has then seen the change, so a test can check that the volumes have kept their files.
    #[track_caller]
    pub fn wait_until_blocked(&self, cells: usize, reason: &str) {
        eventually_eq(&format!("volumes of {} are blocked as {reason}", self.name), cells, || {
            driver::inspect(self).iter().filter(|volume| volume["blocked"]["reason"] == reason).count()
        });
    }
}

/// The six volumes of a pod on a rig. It derefs to their targets.
pub struct RigCells {
    pub volumes: [Volume; 6],
    targets: Cells,
}

impl std::ops::Deref for RigCells {
    type Target = Cells;
    fn deref(&self) -> &Cells {
        &self.targets
    }
}

impl RigPod {
    pub fn cells(&self, objects: &str, more: &[(&str, &str)]) -> RigCells {
        RigCells::new(CELLS.map(|cell| self.volume(&cell.name(), &cell.attributes(objects, more))))
    }
}

impl RigCells {
    /// Takes one volume for each of [`CELLS`], in that order.
    pub fn new(volumes: [Volume; 6]) -> Self {
        let targets = Cells(std::array::from_fn(|index| (CELLS[index], volumes[index].dir(""))));
        Self { volumes, targets }
    }

    #[track_caller]
    pub fn publish(&self, rig: &Rig) {
        in_parallel(&self.volumes, |volume| rig.publish(volume));
    }

    #[track_caller]
    pub fn unpublish(&self, rig: &Rig) {
        self.volumes.iter().for_each(|volume| rig.unpublish(volume));
    }

    /// The six volumes as a container would see them if it started now.
    pub fn container(&self, rig: &Rig) -> Cells {
        Cells(std::array::from_fn(|index| (CELLS[index], rig.container(&self.volumes[index]))))
    }
}

impl Rig {
    /// Publishes the six volumes of a new pod.
    #[track_caller]
    pub fn mount_cells(&self, pod: &RigPod, objects: &str) -> RigCells {
        let cells = pod.cells(objects, &[]);
        cells.publish(self);
        cells
    }

    /// Waits until this many volumes are blocked for the reason.
    #[track_caller]
    pub fn wait_until_blocked(&self, volumes: u64, reason: &str) {
        eventually_eq(&format!("volumes are blocked as {reason}"), volumes, || {
            self.metrics().count("blocked_volumes", &[("reason", reason)])
        });
    }
}
