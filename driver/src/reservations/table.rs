//! The table of the memory that each pod has reserved for its volumes that are not mounted yet. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use downward_csi_model::call::Target;
use downward_csi_model::limits::{Exceeded, Limit, Limits};
use tokio::time::Instant;

use crate::budget::Budget;
use crate::cluster::PodFacts;

/// The most memory that one object can need. An object has at most 1 MiB, which is held once in the cache and once as
/// files.
const MAX_BYTES_PER_OBJECT: u64 = (2 << 20) + (128 << 10);
/// How long an estimated reservation lasts. It can be short, because kubelet publishes all of a pod's volumes at almost
/// the same time.
const ESTIMATE_TTL: Duration = Duration::from_secs(3);
/// How long a measured or expected reservation lasts. This is longer than kubelet's longest delay before it retries a
/// volume.
const RESERVATION_TTL: Duration = Duration::from_secs(150);
/// How long a refusal is remembered, so that it also applies to the pod's other volumes. This is shorter than kubelet's
/// shortest delay before a retry.
const REFUSAL_TTL: Duration = Duration::from_millis(400);

/// The bytes that each volume of a pod needs, by volume name.
pub type Needs = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Table {
    /// The reservations, by pod UID.
    pods: HashMap<String, Reservation>,
    /// The namespaces in which a pod is being measured.
    measuring: HashSet<String>,
}

struct Reservation {
    namespace: String,
    kind: Kind,
    needs: Needs,
    /// The number of the pod's volumes that are currently trying to mount. The reservation does not expire while this
    /// is above zero.
    attempts: usize,
    until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// An upper bound that is computed from the number of objects in the pod's spec.
    Estimated,
    /// The pod's actual needs, which were found by reading its objects.
    Measured,
    /// An estimate for a pod that ran before the node rebooted, and whose volumes kubelet has not published again yet.
    Expected,
    Refused(Exceeded),
}

/// What a volume must do next in order to be admitted.
pub enum Step {
    /// The volume may go ahead. The caller must call `end_attempt` when the attempt is over.
    Go,
    /// The volume must wait for other pods, and then call `next` again.
    Wait,
    /// The caller must measure the pod's needs and pass them to `decide`. It must call `end_measuring` even if it is
    /// cancelled.
    Measure,
    Refuse(Exceeded),
}

impl Table {
    pub fn expect_back(&mut self, pod: &PodFacts) {
        self.set(pod, Kind::Expected, estimate(pod), RESERVATION_TTL);
    }

    /// Decides what a volume of the pod must do next.
    pub fn next(&mut self, pod: &PodFacts, budget: &Budget, limits: &Limits) -> Step {
        self.pods.retain(|_, reservation| reservation.attempts > 0 || reservation.until > Instant::now());
        let uid = &pod.source.version.uid;
        match self.pods.get_mut(uid) {
            Some(Reservation { kind: Kind::Refused(exceeded), .. }) => return Step::Refuse(*exceeded),
            Some(Reservation { kind: Kind::Estimated | Kind::Measured, attempts, .. }) => {
                *attempts += 1;
                return Step::Go;
            }
            Some(Reservation { kind: Kind::Expected, .. }) | None => {}
        }
        let goes_first = |reservation: &Reservation| reservation.kind != Kind::Expected || !pod.has_run;
        let needs = estimate(pod);
        // A volume that reads no object is too small to keep another pod from starting.
        let fits = match needs.values().sum() {
            0 => Ok(()),
            _ if self.measuring.contains(&pod.namespace) => return Step::Wait,
            bytes => self.has_room(pod, bytes, goes_first, budget, limits),
        };
        if let Err(Exceeded { limit, .. }) = fits {
            let is_awaited = |reservation: &&Reservation| {
                let is_near = reservation.namespace == pod.namespace
                    || reservation.kind == Kind::Expected && limit == Limit::NodeBytes;
                is_near && goes_first(reservation) && reservation.is_under_way()
            };
            if self.others(uid).any(|reservation| is_awaited(&reservation)) {
                return Step::Wait;
            }
            // A pod with a single volume cannot end up partly mounted. It only needs to be measured if memory has been
            // promised to another pod.
            let is_measured = |reservation: &Reservation| reservation.kind == Kind::Measured && reservation.bytes() > 0;
            if needs.len() > 1 || self.others(uid).any(is_measured) {
                self.measuring.insert(pod.namespace.clone());
                return Step::Measure;
            }
        }
        self.set(pod, Kind::Estimated, needs, ESTIMATE_TTL).attempts += 1;
        Step::Go
    }

    /// Reserves the measured `needs` for the pod, or records a refusal if they do not fit.
    pub fn decide(&mut self, pod: &PodFacts, needs: Result<Needs, Exceeded>, budget: &Budget, limits: &Limits) {
        let is_measured = |reservation: &Reservation| reservation.kind == Kind::Measured;
        match needs
            .and_then(|needs| self.has_room(pod, needs.values().sum(), is_measured, budget, limits).map(|()| needs))
        {
            Ok(needs) => self.set(pod, Kind::Measured, needs, RESERVATION_TTL),
            Err(exceeded) => self.set(pod, Kind::Refused(exceeded), Needs::new(), REFUSAL_TTL),
        };
    }

    pub fn end_measuring(&mut self, namespace: &str) {
        self.measuring.remove(namespace);
    }

    pub fn release(&mut self, target: &Target) {
        self.pods.get_mut(target.pod_uid()).map(|reservation| reservation.needs.remove(target.volume()));
    }

    pub fn end_attempt(&mut self, target: &Target) {
        let Some(reservation) = self.pods.get_mut(target.pod_uid()) else { return };
        reservation.attempts -= 1;
        // An estimate is not a promise, so release it now. Otherwise it would delay other pods until kubelet retries.
        if reservation.kind == Kind::Estimated {
            reservation.needs.remove(target.volume());
        }
        if reservation.attempts == 0 && reservation.needs.is_empty() {
            self.pods.remove(target.pod_uid());
        }
    }

    /// Removes the reservations of pods that can no longer start, unless an attempt is in progress.
    pub fn keep_only(&mut self, may_start: impl Fn(&str) -> bool) {
        self.pods.retain(|uid, reservation| reservation.attempts > 0 || may_start(uid));
    }

    fn set(&mut self, pod: &PodFacts, kind: Kind, needs: Needs, lasts: Duration) -> &mut Reservation {
        let reservation =
            Reservation { namespace: pod.namespace.clone(), kind, needs, attempts: 0, until: Instant::now() + lasts };
        self.pods.entry(pod.source.version.uid.clone()).insert_entry(reservation).into_mut()
    }

    fn others<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = &'a Reservation> {
        self.pods.iter().filter(move |(other, _)| *other != uid).map(|(_, reservation)| reservation)
    }

    /// Checks that `bytes` fit for the pod, in addition to the other pods' reservations for which `counts` returns
    /// true.
    fn has_room(
        &self,
        pod: &PodFacts,
        bytes: u64,
        counts: impl Fn(&Reservation) -> bool,
        budget: &Budget,
        limits: &Limits,
    ) -> Result<(), Exceeded> {
        let mut by_namespace = HashMap::<&str, u64>::new();
        for reservation in self.others(&pod.source.version.uid).filter(|reservation| counts(reservation)) {
            *by_namespace.entry(&reservation.namespace).or_default() += reservation.bytes();
        }
        let own = by_namespace.remove(&*pod.namespace).unwrap_or(0);
        let elsewhere = by_namespace.values().map(|bytes| limits.namespace_bytes.min(*bytes)).sum();
        budget.has_room(&pod.namespace, own + bytes, elsewhere)
    }
}

impl Reservation {
    fn bytes(&self) -> u64 {
        self.needs.values().sum()
    }

    /// Whether the pod's memory use will soon be known more exactly, so that it is worth waiting for.
    fn is_under_way(&self) -> bool {
        self.bytes() > 0 && (self.attempts > 0 || self.kind != Kind::Measured)
    }
}

fn estimate(pod: &PodFacts) -> Needs {
    let estimate = |name: &str| (name.to_owned(), pod.volumes.most_objects(name) as u64 * MAX_BYTES_PER_OBJECT);
    pod.mounted_volumes().into_iter().map(estimate).filter(|(_, bytes)| *bytes > 0).collect()
}
