//! Records when kubelet wrote each pod's built-in volume, and when each driver was down. Together these times show
//! whether kubelet wrote a projected volume twice between two of the driver's checks. In that case the manual allows
//! the state `delivered`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use sanity_tests::*;

use crate::holder::Holder;

/// The longest time between two checks of a volume by a running driver. It checks every 20 s, and the rest allows for a
/// busy machine.
const LONGEST_BETWEEN_LOOKS: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Writes {
    /// The times at which kubelet wrote each pod's volume, by the pod's UID.
    times: BTreeMap<String, BTreeSet<SystemTime>>,
    /// Each outage of a driver, with its start and its end.
    outages: Vec<(Node, SystemTime, Option<SystemTime>)>,
}

impl Writes {
    /// Notes the latest write of each pod's volume. Call this before and after each change of an object, to miss none.
    pub fn note(&mut self, holders: &[Holder]) {
        for Holder { pod, .. } in holders {
            let link = pod.directory().join("volumes/kubernetes.io~projected/kubelet/..data");
            let time = link.symlink_metadata().and_then(|link| link.modified()).expect("the volume is there");
            self.times.entry(pod.uid.clone()).or_default().insert(time);
        }
    }

    pub fn begin_outage(&mut self, node: Node) {
        self.outages.push((node, SystemTime::now(), None));
    }

    /// Ends the outage of every driver but the one that is still down.
    pub fn end_outages(&mut self, still_down: Option<Node>) {
        for (_, _, end) in self.outages.iter_mut().filter(|(node, ..)| Some(*node) != still_down) {
            end.get_or_insert_with(SystemTime::now);
        }
    }

    /// Whether a write after `since` has replaced a state of the volume that the driver may never have seen.
    pub fn may_have_missed_one(&self, holder: &Holder, since: SystemTime) -> bool {
        let times = &self.times[&holder.pod.uid];
        times.iter().zip(times.iter().skip(1)).any(|(&first, &second)| {
            let overlaps = |&(node, start, end): &(Node, SystemTime, Option<SystemTime>)| {
                node == holder.node && start < second && end.is_none_or(|end| first < end)
            };
            since <= second && (second < first + LONGEST_BETWEEN_LOOKS || self.outages.iter().any(overlaps))
        })
    }
}
