//! The namespaces of the simulated cluster, and a controller that stores its ledger in their Rotations.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use downward_csi_model::source::ObjectName;

use super::apps::{App, Context, Sickness};
use super::pods::{Fault, Secrets, Value, object, time};
use crate::plan::{
    self, Action, Actor, Board, Edit, Event, MinReady, Reason, Reply, Request, Resume, Settings, State, Workloads,
};
use crate::rotation::{self, Phase, Rotation, Status};

/// The chart's defaults.
pub const SETTINGS: Settings = Settings {
    actor: Actor::Controller,
    trial: Duration::from_secs(30),
    timeout: Duration::from_secs(600),
    per_namespace: 1,
};
const PARALLEL: usize = 5;

/// The simulated cluster. It dereferences to its first namespace.
pub struct Cluster {
    pub worlds: Vec<World>,
    board: Board,
    pub now: u64,
}

/// One namespace.
pub struct World {
    pub apps: Vec<App>,
    pub secrets: Secrets,
    pub down_nodes: BTreeSet<u32>,
    pub rotations: BTreeMap<ObjectName, Rotation>,
    /// Every status that has reached the API server. `rotations` is the controller's cache, and can have a later one.
    pub written: Vec<(ObjectName, Status)>,
    pub events: Vec<(u64, Event)>,
    pub requests: Vec<(u64, Action)>,
    /// How many healthy pods rollouts have taken from workloads that a Secret's value was bad for at the time.
    pub lost: u32,
    /// The losses of the last second: the index of each one's workload, and the Secrets that were bad for it.
    pub new_losses: Vec<(usize, Vec<&'static str>)>,
    /// Which of the controller's watches is a second behind: `Some(true)` for pods, `Some(false)` for workloads, and
    /// `None` for neither.
    pub do_pods_lag: Option<bool>,
    /// If set, the controller crashes at random steps and loses replies.
    pub chaos: Option<fastrand::Rng>,
    pub is_controller_down_until: u64,
    pub is_kubelet_late_until: u64,
    last_version: u64,
    /// The cluster as it was a second ago, and as the controller last saw it.
    earlier: Workloads,
    seen: Workloads,
    next_pass: Option<u64>,
    is_dirty: bool,
}

impl Deref for Cluster {
    type Target = World;
    fn deref(&self) -> &World {
        &self.worlds[0]
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.worlds[0]
    }
}

impl Cluster {
    pub fn new(worlds: Vec<World>) -> Self {
        let mut cluster = Self { worlds, board: Board::new(PARALLEL), now: 0 };
        cluster.run(3000);
        assert!(cluster.worlds.iter().flat_map(|world| &world.apps).all(|app| app.healthy() == app.replicas));
        cluster
    }

    pub fn run(&mut self, seconds: u64) {
        self.run_until(seconds, |_| false);
    }

    /// Calls `is_done` after each second in which something has happened. Returns false if the time has run out.
    pub fn run_until(&mut self, seconds: u64, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        let (end, mut busy) = (self.now + seconds, 2);
        while self.now < end {
            let timers = || self.worlds.iter().flat_map(World::timers).filter(|time| *time > self.now);
            self.now = if busy > 0 { self.now + 1 } else { timers().fold(end, u64::min) };
            busy = (busy - 1).max(0);
            for index in 0..self.worlds.len() {
                let (has_changed, to_wake) = self.worlds[index].tick(&index.to_string(), &mut self.board, self.now);
                busy = if has_changed || !to_wake.is_empty() { 2 } else { busy };
                to_wake.iter().for_each(|other| self.worlds[other.parse::<usize>().unwrap()].is_dirty = true);
            }
            if is_done(self) {
                return true;
            }
        }
        false
    }

    /// Runs the cluster until `holds` is true, and returns how many seconds that took.
    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> u64 {
        let start = self.now;
        assert!(self.run_until(4000, |cluster| holds(cluster)), "never: {what}\n{}", self.describe());
        self.now - start
    }

    #[track_caller]
    pub fn until_phase(&mut self, phase: Phase) -> u64 {
        self.until(&format!("{phase:?}"), |it| it.phase(super::DB) == Some(phase))
    }

    #[track_caller]
    pub fn until_current(&mut self, name: &str) -> u64 {
        self.until(&format!("{name} is current"), |it| it.is_current(it.app(name)))
    }
}

impl World {
    pub fn new(apps: impl IntoIterator<Item = App>) -> Self {
        let first = (Value { id: 0, fault: None, spares: Vec::new() }, 1);
        Self {
            apps: apps.into_iter().collect(),
            secrets: [super::DB, "other"].map(|name| (name, first.clone())).into(),
            down_nodes: BTreeSet::new(),
            rotations: BTreeMap::new(),
            written: Vec::new(),
            events: Vec::new(),
            requests: Vec::new(),
            lost: 0,
            new_losses: Vec::new(),
            do_pods_lag: None,
            chaos: None,
            is_controller_down_until: 0,
            is_kubelet_late_until: 0,
            last_version: 1,
            earlier: Workloads::new(),
            seen: Workloads::new(),
            next_pass: None,
            is_dirty: false,
        }
    }

    pub fn app(&self, name: &str) -> &App {
        self.apps.iter().find(|app| app.name == name).unwrap()
    }

    pub fn app_mut(&mut self, name: &str) -> &mut App {
        self.apps.iter_mut().find(|app| app.name == name).unwrap()
    }

    /// Writes a new value, and returns the one that it replaces.
    pub fn write(&mut self, secret: &'static str, fault: Option<Fault>) -> Value {
        self.put(secret, Value { id: self.last_version as u32, fault, spares: Vec::new() })
    }

    pub fn put(&mut self, secret: &'static str, value: Value) -> Value {
        self.last_version += 1;
        let version = if self.secrets[secret].0 == value { self.secrets[secret].1 } else { self.last_version };
        self.secrets.insert(secret, (value, version)).unwrap().0
    }

    /// Edits the spec of the Secret's Rotation, and creates the Rotation if there is none.
    pub fn steer(&mut self, secret: &str, suspend: bool, skip: Option<&[&str]>) {
        self.last_version += 1;
        let at = self.last_version.to_string();
        let control = &mut self.rotation(&object(secret)).spec.control;
        control.suspend = suspend;
        control.resume = skip
            .map(|skip| Resume { at, skip: skip.iter().map(|it| it.to_string()).collect() })
            .or(control.resume.take());
        self.is_dirty = true;
    }

    fn rotation(&mut self, object: &ObjectName) -> &mut Rotation {
        let metadata = rotation::Metadata { name: rotation::name_of(object), generation: 1, ..Default::default() };
        self.rotations.entry(object.clone()).or_insert(Rotation { metadata, ..Rotation::default() })
    }

    pub fn status(&self, secret: &str) -> Option<&Status> {
        self.rotations.get(&object(secret))?.status.as_ref()
    }

    pub fn phase(&self, secret: &str) -> Option<Phase> {
        self.status(secret).map(|status| status.phase)
    }

    /// The workload's state and reason in the Rotation of the Secret `db`.
    pub fn state(&self, name: &str) -> Option<(State, &str)> {
        let found = self.status(super::DB)?.workloads.iter().find(|it| it.name == self.app(name).full_name())?;
        Some((found.state, &found.reason))
    }

    /// The workloads that have had an Event with this reason, and its message, in order.
    pub fn told(&self, reason: Reason) -> Vec<(&str, &str)> {
        let events = self.events.iter().filter(|(_, event)| event.reason == reason);
        events.map(|(_, event)| (event.workload.split_once('/').unwrap().1, &*event.message)).collect()
    }

    pub fn started(&self) -> Vec<&str> {
        self.told(Reason::RolloutStarted).into_iter().map(|(name, _)| name).collect()
    }

    /// True if the workload has all of its pods, and each is healthy and has the newest values.
    pub fn is_current(&self, app: &App) -> bool {
        let is_newest = |(name, value): (&&str, &Value)| self.secrets[name].0 == *value;
        app.healthy() == app.replicas && app.live().all(|pod| pod.is_healthy() && pod.values.iter().all(is_newest))
    }

    pub fn bad_secrets(&self, app: &App) -> Vec<&'static str> {
        app.uses.iter().copied().filter(|name| self.secrets[name].0.fault_in(&app.name).is_some()).collect()
    }

    pub fn describe(&self) -> String {
        let requests = self.requests.iter().map(|(time, it)| (*time, format!("{} {:?}", it.workload, it.request)));
        let events =
            self.events.iter().map(|(time, it)| (*time, format!("{} {:?}: {}", it.workload, it.reason, it.message)));
        let mut lines = Vec::from_iter(requests.chain(events));
        lines.sort_by_key(|(time, _)| *time);
        let lines = lines.into_iter().map(|(time, line)| format!("{time:6} {line}\n"));
        let statuses = self.rotations.values().filter_map(|it| it.status.as_ref());
        let statuses = statuses.map(|it| format!("{:?} {:?}\n{:?}\n", it.phase, it.workloads, it.record));
        lines.chain(statuses).collect()
    }

    fn timers(&self) -> impl Iterator<Item = u64> {
        let outages = [self.is_controller_down_until, self.is_kubelet_late_until];
        self.apps.iter().flat_map(App::timers).chain(self.next_pass).chain(outages)
    }

    /// Simulates one second of the namespace. Returns whether anything changed, and the namespaces that the controller
    /// wakes.
    fn tick(&mut self, name: &str, board: &mut Board, now: u64) -> (bool, Vec<String>) {
        let is_kubelet_late = now < self.is_kubelet_late_until;
        let context = Context { now, secrets: &self.secrets, down_nodes: &self.down_nodes, is_kubelet_late };
        self.apps.iter_mut().for_each(|app| app.tick(context));
        let latest = Workloads::from_iter(self.apps.iter().map(|app| (app.full_name(), app.observe(context))));
        let mut observed = latest.clone();
        for (name, earlier) in std::mem::replace(&mut self.earlier, latest) {
            match (observed.get_mut(&name), self.do_pods_lag) {
                (Some(workload), Some(true)) => workload.pods = earlier.pods,
                (Some(workload), Some(false)) => workload.spec = earlier.spec,
                _ => {}
            }
        }
        // Like the real controller, this one runs only if something has changed or the last plan has asked for it.
        let has_changed = observed != self.seen;
        self.is_dirty |= has_changed || self.next_pass.is_some_and(|time| time <= now);
        let (mut to_wake, requests) = (Vec::new(), self.requests.len());
        if self.is_dirty && now >= self.is_controller_down_until {
            self.is_dirty = self.reconcile(name, &observed, board, now, &mut to_wake).is_none();
        }
        self.seen = observed;

        self.new_losses.clear();
        for index in 0..self.apps.len() {
            let (taken, bad) = (std::mem::take(&mut self.apps[index].taken), self.bad_secrets(&self.apps[index]));
            self.new_losses.extend((0..taken).filter(|_| !bad.is_empty()).map(|_| (index, bad.clone())));
        }
        self.lost += self.new_losses.len() as u32;
        (has_changed || self.requests.len() > requests, to_wake)
    }

    /// Simulates the loop in the controller's `reconcile.rs`. Returns `None` if the controller has crashed.
    fn reconcile(
        &mut self,
        name: &str,
        observed: &Workloads,
        board: &mut Board,
        now: u64,
        to_wake: &mut Vec<String>,
    ) -> Option<()> {
        let (mut answered, mut cleaned) = (None, BTreeSet::new());
        if self.happens(4) {
            self.forget_unwritten();
        }
        for _ in 0..100 {
            let mut ledger = rotation::load(self.rotations.values()).unwrap();
            if let Some((action, reply)) = answered.take() {
                ledger.note_reply(&action, &reply, time(now));
            }
            let plan = plan::plan(observed, &mut ledger, board.others(name), &SETTINGS, time(now));
            to_wake.extend(board.update(name, &ledger, &plan, time(now)));
            for (object, status) in rotation::statuses(&ledger, &plan.views, |it| self.rotations.get(it), time(now)) {
                let cached = self.rotations.get(&object).and_then(|it| it.status.as_ref());
                if !cached.is_some_and(|cached| *cached == status || rotation::can_wait(cached, &status)) {
                    self.survive(now)?;
                    self.written.push((object.clone(), status.clone()));
                }
                self.rotation(&object).status = Some(status);
            }
            self.events.extend(plan.events.into_iter().map(|event| (now, event)));
            self.next_pass = plan.next_pass.map(|next| now + plan::between(time(now), next).as_secs());
            let leftover = plan.leftovers.iter().find(|name| plan.action.is_none() && cleaned.insert((*name).clone()));
            let Some(action) = leftover.map(|name| Action::clean_up(name)).or(plan.action) else { return Some(()) };
            self.survive(now)?;
            let is_lost = self.happens(40).then(|| self.happens(2));
            let reply = (is_lost != Some(true)).then(|| self.apply(&action, now));
            self.survive(now)?;
            answered =
                Some((action, reply.filter(|_| is_lost.is_none()).unwrap_or(Reply::Unknown("no answer".into()))));
        }
        panic!("the engine never stops making requests\n{}", self.describe());
    }

    fn happens(&mut self, one_in: u32) -> bool {
        self.chaos.as_mut().is_some_and(|random| random.u32(..one_in) == 0)
    }

    fn survive(&mut self, now: u64) -> Option<()> {
        let crashes = self.happens(60);
        self.is_controller_down_until = if crashes { now + 3 } else { self.is_controller_down_until };
        if crashes {
            self.forget_unwritten();
        }
        (!crashes).then_some(())
    }

    /// Replaces each cached status with the last written one, as a restart or a new list of the Rotations does.
    fn forget_unwritten(&mut self) {
        for (object, rotation) in &mut self.rotations {
            rotation.status = self.written.iter().rfind(|(own, _)| own == object).map(|(_, status)| status.clone());
        }
    }

    fn apply(&mut self, action: &Action, now: u64) -> Reply {
        let app = self.apps.iter_mut().find(|app| app.full_name() == action.workload).unwrap();
        if app.sickness == Some(Sickness::Refuses) {
            return Reply::Refused("a webhook has refused it".into());
        }
        match action.request.clone() {
            Request::Patch { annotation, min_ready_seconds } => {
                assert!(min_ready_seconds == Edit::Keep || !matches!(app.min_ready, MinReady::Owned(_)));
                match min_ready_seconds {
                    Edit::Keep => {}
                    Edit::Set(seconds) => (app.min_ready, app.min_ready_seconds) = (MinReady::SetByEngine, seconds),
                    Edit::Remove => (app.min_ready, app.min_ready_seconds) = (MinReady::Unset, 0),
                }
                match annotation {
                    Edit::Keep => app.generation += 1,
                    Edit::Set(text) => app.annotate(Some(text)),
                    Edit::Remove => app.annotate(None),
                }
            }
            Request::Confirm { uid, .. } => {
                let is_allowed = app.sickness != Some(Sickness::FixedPods);
                let Some(pod) = app.pods.iter_mut().find(|pod| pod.uid.to_string() == uid && is_allowed) else {
                    return Reply::Refused("the pod cannot be changed".into());
                };
                pod.generation += 1;
                let generation = pod.generation;
                self.requests.push((now, action.clone()));
                return Reply::Done { generation };
            }
            Request::Evict { uid, .. } | Request::Delete { uid, .. } => {
                let Some(pod) = app.pods.iter().find(|pod| pod.uid.to_string() == uid) else {
                    return Reply::Done { generation: 0 };
                };
                let may_be_deleted = !pod.is_ready && pod.report.as_ref().is_some_and(|report| report.is_behind());
                if matches!(action.request, Request::Delete { .. }) && !may_be_deleted {
                    return Reply::Refused("the admission policy allows only a pod that is unready and behind".into());
                }
                app.take(pod.uid, now);
            }
        }
        let generation = app.generation;
        self.requests.push((now, action.clone()));
        Reply::Done { generation }
    }
}
