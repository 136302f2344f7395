//! Allows a pod's volumes to be mounted only if there is enough memory for all of them.
//!
//! Kubelet publishes each volume separately, and never unpublishes one while its pod is waiting to start. Pods that
//! arrive together could therefore each hold some of their volumes, with none able to start. To prevent that, a pod's
//! first volume reserves room for all of them.
//!
//! Far from a limit, a generous estimate is enough and needs no API request. Near a limit, the namespace's pods are
//! admitted one at a time, and each is measured by reading its objects. After a reboot, the pods that were running
//! before it are admitted first.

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

/// How often a waiting pod checks for room. Reservations expire without a notification, so it must poll.
const POLL: Duration = Duration::from_millis(500);

/// Permission for one volume to attempt its first snapshot. If the ticket is dropped without `release`, the room stays
/// reserved for kubelet's next call.
pub struct Ticket {
    context: Arc<Context>,
    target: Target,
}

impl Ticket {
    /// Releases the volume's reservation, because the volume is now mounted or cannot use the room yet.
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

/// A guard that is held while one pod of a namespace is measured. Only one is measured at a time.
struct Measuring<'a>(&'a Reservations, &'a str);

impl Drop for Measuring<'_> {
    fn drop(&mut self) {
        self.0.table.lock().end_measuring(self.1);
        self.0.changed.notify_waiters();
    }
}

/// Waits until there is room for the pod's volumes, or fails once it is clear that there is none. `identity` is the
/// pod's identity.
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
