//! The room that pods have claimed for the volumes which they do not have yet. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use downward_csi_model::call::Target;
use downward_csi_model::limits::{Exceeded, Limit, Limits};
use tokio::time::Instant;

use crate::budget::Budget;
use crate::cluster::PodFacts;

/// An object has at most 1 MiB, which is held once in the cache and once as files.
const MOST_PER_OBJECT: u64 = (2 << 20) + (128 << 10);
/// Kubelet publishes all of a pod's volumes within a moment.
const GUESS_LASTS: Duration = Duration::from_secs(3);
/// Longer than kubelet's longest pause before it tries a volume again.
const PROMISE_LASTS: Duration = Duration::from_secs(150);
/// For the pod's other volumes, and shorter than kubelet's shortest pause.
const REFUSAL_LASTS: Duration = Duration::from_millis(400);

/// Bytes by the name of a volume.
pub type Needs = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Claims {
    /// By the pod's UID.
    pods: HashMap<String, Claim>,
    /// The namespaces in which a pod is being measured.
    measuring: HashSet<String>,
}

struct Claim {
    namespace: String,
    kind: Kind,
    needs: Needs,
    /// How many of the pod's volumes are making an attempt. The claim lasts as long as any is.
    attempts: usize,
    until: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Guessed,
    Measured,
    /// A guess for a pod that ran before the node rebooted, and for which kubelet has yet to call.
    Expected,
    Refused(Exceeded),
}

pub enum Step {
    /// An attempt has begun, which `end_attempt` must end.
    Go,
    Wait,
    /// Call `decide`, and in any case `end_measuring`.
    Measure,
    Refuse(Exceeded),
}

impl Claims {
    pub fn expect_back(&mut self, pod: &PodFacts) {
        self.set(pod, Kind::Expected, guess(pod), PROMISE_LASTS);
    }

    /// What a volume of the pod is to do now.
    pub fn next(&mut self, pod: &PodFacts, budget: &Budget, limits: &Limits) -> Step {
        self.pods.retain(|_, claim| claim.attempts > 0 || claim.until > Instant::now());
        let uid = &pod.source.version.uid;
        match self.pods.get_mut(uid) {
            Some(Claim { kind: Kind::Refused(exceeded), .. }) => return Step::Refuse(*exceeded),
            Some(Claim { kind: Kind::Guessed | Kind::Measured, attempts, .. }) => {
                *attempts += 1;
                return Step::Go;
            }
            Some(Claim { kind: Kind::Expected, .. }) | None => {}
        }
        let goes_first = |claim: &Claim| claim.kind != Kind::Expected || !pod.has_run;
        let needs = guess(pod);
        // A volume that reads no object is too small to keep another pod from starting.
        let fits = match needs.values().sum() {
            0 => Ok(()),
            _ if self.measuring.contains(&pod.namespace) => return Step::Wait,
            bytes => self.has_room(pod, bytes, goes_first, budget, limits),
        };
        if let Err(Exceeded { limit, .. }) = fits {
            let is_awaited = |claim: &&Claim| {
                let is_near =
                    claim.namespace == pod.namespace || claim.kind == Kind::Expected && limit == Limit::NodeBytes;
                is_near && goes_first(claim) && claim.is_under_way()
            };
            if self.others(uid).any(|claim| is_awaited(&claim)) {
                return Step::Wait;
            }
            // A single volume is all or none by itself, and needs no measure unless room is promised to another pod.
            let is_promised = |claim: &Claim| claim.kind == Kind::Measured && claim.bytes() > 0;
            if needs.len() > 1 || self.others(uid).any(is_promised) {
                self.measuring.insert(pod.namespace.clone());
                return Step::Measure;
            }
        }
        self.set(pod, Kind::Guessed, needs, GUESS_LASTS).attempts += 1;
        Step::Go
    }

    /// Promises the pod what it needs, or refuses it.
    pub fn decide(&mut self, pod: &PodFacts, needs: Result<Needs, Exceeded>, budget: &Budget, limits: &Limits) {
        let is_promised = |claim: &Claim| claim.kind == Kind::Measured;
        match needs
            .and_then(|needs| self.has_room(pod, needs.values().sum(), is_promised, budget, limits).map(|()| needs))
        {
            Ok(needs) => self.set(pod, Kind::Measured, needs, PROMISE_LASTS),
            Err(exceeded) => self.set(pod, Kind::Refused(exceeded), Needs::new(), REFUSAL_LASTS),
        };
    }

    pub fn end_measuring(&mut self, namespace: &str) {
        self.measuring.remove(namespace);
    }

    pub fn release(&mut self, target: &Target) {
        self.pods.get_mut(target.pod_uid()).map(|claim| claim.needs.remove(target.volume()));
    }

    pub fn end_attempt(&mut self, target: &Target) {
        let Some(claim) = self.pods.get_mut(target.pod_uid()) else { return };
        claim.attempts -= 1;
        // A guess promises nothing, so it must not hold others up until kubelet's next call.
        if claim.kind == Kind::Guessed {
            claim.needs.remove(target.volume());
        }
        if claim.attempts == 0 && claim.needs.is_empty() {
            self.pods.remove(target.pod_uid());
        }
    }

    /// Forgets what was claimed for the pods that will never start.
    pub fn keep_only(&mut self, may_start: impl Fn(&str) -> bool) {
        self.pods.retain(|uid, claim| claim.attempts > 0 || may_start(uid));
    }

    fn set(&mut self, pod: &PodFacts, kind: Kind, needs: Needs, lasts: Duration) -> &mut Claim {
        let claim = Claim { namespace: pod.namespace.clone(), kind, needs, attempts: 0, until: Instant::now() + lasts };
        self.pods.entry(pod.source.version.uid.clone()).insert_entry(claim).into_mut()
    }

    fn others<'a>(&'a self, uid: &'a str) -> impl Iterator<Item = &'a Claim> {
        self.pods.iter().filter(move |(other, _)| *other != uid).map(|(_, claim)| claim)
    }

    /// Whether the pod can have `bytes`, after the other pods whose claim `counts`.
    fn has_room(
        &self,
        pod: &PodFacts,
        bytes: u64,
        counts: impl Fn(&Claim) -> bool,
        budget: &Budget,
        limits: &Limits,
    ) -> Result<(), Exceeded> {
        let mut by_namespace = HashMap::<&str, u64>::new();
        for claim in self.others(&pod.source.version.uid).filter(|claim| counts(claim)) {
            *by_namespace.entry(&claim.namespace).or_default() += claim.bytes();
        }
        let own = by_namespace.remove(&*pod.namespace).unwrap_or(0);
        let elsewhere = by_namespace.values().map(|bytes| limits.namespace_bytes.min(*bytes)).sum();
        budget.has_room(&pod.namespace, own + bytes, elsewhere)
    }
}

impl Claim {
    fn bytes(&self) -> u64 {
        self.needs.values().sum()
    }

    /// Whether what the pod takes will soon be known better than now.
    fn is_under_way(&self) -> bool {
        self.bytes() > 0 && (self.attempts > 0 || self.kind != Kind::Measured)
    }
}

fn guess(pod: &PodFacts) -> Needs {
    let guess = |name: &str| (name.to_owned(), pod.volumes.most_objects(name) as u64 * MOST_PER_OBJECT);
    pod.mounted_volumes().into_iter().map(guess).filter(|(_, bytes)| *bytes > 0).collect()
}
