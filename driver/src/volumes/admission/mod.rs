//! Lets a pod's volumes be mounted only if there is room for all of them.
//!
//! Kubelet publishes each volume by itself, and never gives one back while its pod waits. Pods that arrive together
//! could so each hold a few, and none could start. The first volume of a pod therefore reserves room for them all.
//!
//! Far from a limit, a generous estimate is enough, and costs no request. Otherwise the namespace's pods go one at a
//! time, and each is measured by reading its objects. After a reboot, the pods that ran before it go first.

mod measure;

use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::call::Target;
use downward_csi_model::limits::Exceeded;
use tokio::time::timeout;

pub(crate) use self::measure::unmounted;
use crate::cluster::{Identity, PodFacts};
use crate::context::Context;
use crate::reservations::{Reservations, Step};

/// Reservations expire without a notification, so poll for them.
const POLL: Duration = Duration::from_millis(500);

/// One volume's attempt at a first snapshot. If it is dropped, the room stays reserved for kubelet's next call.
pub struct Ticket {
    context: Arc<Context>,
    target: Target,
}

impl Ticket {
    /// The volume has its room now, or cannot use it for the time being.
    pub fn release(self) {
        self.context.reservations.table.lock().release(&self.target);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.context.reservations.table.lock().end_attempt(&self.target);
        self.context.reservations.changed.notify_waiters();
    }
}

/// The turn of a namespace to measure one pod.
struct Measuring<'a>(&'a Reservations, &'a str);

impl Drop for Measuring<'_> {
    fn drop(&mut self) {
        self.0.table.lock().end_measuring(self.1);
        self.0.changed.notify_waiters();
    }
}

/// Waits until the pod has room, or is known to have none. `identity` is the pod's own.
pub async fn admit(
    context: &Arc<Context>,
    pod: &Arc<PodFacts>,
    target: &Target,
    identity: &Identity,
) -> Result<Ticket, Exceeded> {
    let Context { reservations, budget, cluster, policy, .. } = &**context;
    cluster.pods.listed().await;
    loop {
        let changed = reservations.changed.notified();
        let step = {
            let mut table = reservations.table.lock();
            if let Some(inherited) = reservations.inherited.lock().take() {
                let has_lost_its_volumes = |pod: &&Arc<PodFacts>| {
                    pod.has_run && !pod.is_finished && !pod.deleting && !inherited.contains(&pod.source.version.uid)
                };
                cluster.pods.all().iter().filter(has_lost_its_volumes).for_each(|pod| table.expect_back(pod));
            }
            table.keep_only(|uid| {
                cluster.pods.get(uid).is_some_and(|pod| !pod.is_finished && !pod.deleting) || uid == target.pod_uid()
            });
            table.next(pod, budget, &policy.limits)
        };
        match step {
            Step::Go => return Ok(Ticket { context: context.clone(), target: target.clone() }),
            Step::Refuse(exceeded) => return Err(exceeded),
            Step::Wait => drop(timeout(POLL, changed).await),
            Step::Measure => {
                let _turn = Measuring(reservations, &pod.namespace);
                let needs = measure::needs(context, pod, target, identity).await;
                reservations.table.lock().decide(pod, needs, budget, &policy.limits);
            }
        }
    }
}
