//! Runs the engine for one namespace: plan, store the ledger, send the request, and again until there is none.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use downward_csi_api::Api;
use downward_csi_model::source::ObjectName;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::cache::Cache;
use super::election::Election;
use super::leases::Lease;
use super::monitor::{Monitor, Summary};
use super::rotations::Rotations;
use super::{Config, events};
use crate::apply::Applier;
use crate::kinds::evicted;
use crate::plan::{
    self, Action, Board, Cause, Event, Ledger, Plan, Reason, Reply, Request, Settings, State, Workloads,
};
use crate::rotation::{self, Phase, Rotation};

/// How long a complete Rotation is kept.
const RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// The first and the longest pause after an error.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];
/// A namespace that waits for other namespaces is woken by them. It also looks this often, in case one of them is failing.
const WHILE_WAITING: Duration = Duration::from_secs(15);
/// The pause between two attempts to remove a leftover `minReadySeconds`.
const CLEAN_UP_INTERVAL: Duration = Duration::from_secs(30);
const WRITES_AT_ONCE: usize = 16;

pub struct Reconciler {
    api: Arc<Api>,
    cache: Arc<Cache>,
    election: Arc<Election>,
    monitor: Arc<Monitor>,
    own_namespace: String,
    settings: Settings,
    board: Mutex<Board>,
    /// The Leases of release 0.3.0 whose namespaces have yet to be looked up.
    unplaced_leases: Mutex<Vec<Lease>>,
    memories: Mutex<HashMap<String, Memory>>,
}

/// What the controller knows of a namespace beyond its Rotations. Losing it repeats an Event at most.
#[derive(Default)]
struct Memory {
    /// The Leases that have yet to be imported.
    leases: Vec<Lease>,
    /// By workload, the Event that has been posted for its present state.
    notices: BTreeMap<String, (Reason, String)>,
    /// By workload, when the removal of a leftover `minReadySeconds` was last tried.
    cleaned: BTreeMap<String, Instant>,
    /// After an error, the pause that followed it and the end of that pause.
    backoff: Option<(Duration, Instant)>,
}

impl Reconciler {
    pub fn new(
        api: Arc<Api>,
        cache: Arc<Cache>,
        election: Arc<Election>,
        monitor: Arc<Monitor>,
        config: &Config,
        leases: Vec<Lease>,
    ) -> Self {
        Self {
            api,
            cache,
            election,
            monitor,
            own_namespace: config.namespace.clone(),
            settings: config.settings,
            board: Mutex::new(Board::new(config.parallel)),
            unplaced_leases: Mutex::new(leases),
            memories: Mutex::default(),
        }
    }

    pub fn heartbeat(&self) {
        self.monitor.beat();
        self.monitor.set_ready(self.catch_up());
    }

    /// Returns false while the cache is not current. After a list, it restores every namespace's claims on the board before
    /// any namespace is planned, and then wakes them all.
    fn catch_up(&self) -> bool {
        if !self.cache.is_current() {
            return false;
        }
        if self.cache.take_relisted() {
            self.place_leases();
            let mut namespaces = self.cache.namespaces();
            namespaces.extend(self.memories.lock().keys().cloned());
            for namespace in &namespaces {
                self.reset_claims(namespace);
                self.cache.wake(namespace);
            }
        }
        true
    }

    fn place_leases(&self) {
        let mut lost = Summary::default();
        self.unplaced_leases.lock().retain(|lease| {
            let namespace =
                lease.namespace().map(str::to_owned).or_else(|| self.cache.namespace_of(lease.workload_uid()));
            match &namespace {
                Some(namespace) => {
                    self.memories.lock().entry(namespace.clone()).or_default().leases.push(lease.clone())
                }
                None => {
                    tracing::error!(
                        lease = lease.name,
                        "the record of a rollout cannot be read, and its workload no longer exists. If no Secret needs \
                         to stay halted, delete the Lease and restart the controller"
                    );
                    lost.halted.push((format!("{}/lease/{}", self.own_namespace, lease.name), Cause::Unreadable));
                }
            }
            namespace.is_none()
        });
        self.monitor.set_summary(super::HEARTBEAT, lost);
    }

    /// Leaves the namespace only the claims that its stored ledger has.
    fn reset_claims(&self, namespace: &str) {
        let ledger = rotation::load(self.cache.rotations.all(namespace).iter().map(|it| &**it)).unwrap_or_default();
        let to_wake = self.board.lock().update(namespace, &ledger, &Plan::default(), Timestamp::now());
        to_wake.iter().for_each(|other| self.cache.wake(other));
    }

    /// Returns the time after which the namespace needs another look, even if nothing changes.
    pub async fn reconcile(&self, namespace: &str) -> Option<Duration> {
        if !self.catch_up() {
            return None;
        }
        let mut memory = self.memories.lock().remove(namespace).unwrap_or_default();
        if memory.leases.is_empty() && !self.cache.may_have_work(namespace) {
            self.reset_claims(namespace);
            self.monitor.set_summary(namespace, Summary::default());
            return None;
        }
        let next = match memory.backoff {
            Some((_, end)) if end > Instant::now() => Some(end - Instant::now()),
            _ => match self.run(namespace, &mut memory).await {
                Ok(next) => {
                    memory.backoff = None;
                    next
                }
                Err(error) => {
                    tracing::warn!(namespace, "{error:#}");
                    self.reset_claims(namespace);
                    let pause = memory.backoff.map_or(BACKOFF[0], |(pause, _)| (pause * 2).min(BACKOFF[1]));
                    memory.backoff = Some((pause, Instant::now() + pause));
                    Some(pause)
                }
            },
        };
        self.memories.lock().insert(namespace.to_owned(), memory);
        next
    }

    async fn run(&self, namespace: &str, memory: &mut Memory) -> anyhow::Result<Option<Duration>> {
        let mut answered: Option<(Action, Reply)> = None;
        loop {
            ensure!(self.election.is_leader(), "this controller is no longer the leader");
            ensure!(self.catch_up(), "a watch is down");
            let began = Instant::now();
            let (mut workloads, rotations, now) =
                (self.cache.observe(namespace), self.cache.rotations.all(namespace), Timestamp::now());
            let mut ledger = self.load(namespace, &rotations)?;
            evicted::count_replicas(&mut workloads, &ledger);
            let mut events = Vec::from_iter(
                memory.leases.iter().filter_map(|it| it.import(&workloads, &mut ledger, &self.settings, now)),
            );
            if let Some((action, reply)) = answered.take() {
                ledger.note_reply(&action, &reply, now);
                events.extend(deletion_event(&action, &reply));
            }
            let mut plan = {
                let mut board = self.board.lock();
                let plan = plan::plan(&workloads, &mut ledger, board.others(namespace), &self.settings, now);
                board.update(namespace, &ledger, &plan, now).iter().for_each(|other| self.cache.wake(other));
                plan
            };
            let time_to_plan = began.elapsed();

            let expiry = self.store(namespace, &rotations, &workloads, &ledger, &plan, now).await?;
            self.monitor.set_summary(namespace, summary(namespace, &ledger, &plan));
            events.append(&mut plan.events);
            events.extend(memory.new_notices(&plan));
            self.post(namespace, &workloads, events);
            while let Some(lease) = memory.leases.last() {
                lease.retire(&self.api, &self.own_namespace).await?;
                memory.leases.pop();
            }

            let Some(action) = plan.action.take().or_else(|| memory.next_clean_up(&plan)) else {
                // A namespace whose pods change all the time gets at most half of the processor.
                sleep(time_to_plan).await;
                let waits = plan.waits_for_place.is_some() || !plan.waits_for_copies.is_empty();
                let times =
                    [plan.next_pass, expiry].into_iter().flatten().map(|time| plan::between(Timestamp::now(), time));
                let times = times.chain(waits.then_some(WHILE_WAITING));
                return Ok(times.chain((!plan.leftovers.is_empty()).then_some(CLEAN_UP_INTERVAL)).min());
            };
            ensure!(self.election.is_leader(), "this controller is no longer the leader");
            let workload = &workloads[&action.workload].owner;
            let reply =
                Applier { api: &self.api, actor: self.settings.actor, namespace, workload }.apply(&action).await;
            tracing::debug!(namespace, ?action, ?reply, "sent a request");
            answered = Some((action, reply));
        }
    }

    /// A record that cannot be read may hold a halt, so nothing is rolled in its namespace.
    fn load(&self, namespace: &str, rotations: &[Arc<Rotation>]) -> anyhow::Result<Ledger> {
        rotation::load(rotations.iter().map(|it| &**it)).map_err(|name| {
            let halted = vec![(format!("{namespace}/rotation/{name}"), Cause::Unreadable)];
            self.monitor.set_summary(namespace, Summary { halted, ..Summary::default() });
            anyhow!("the status of the Rotation {name} cannot be read. Run the release that wrote it, or delete the Rotation")
        })
    }

    /// Writes the Rotations that have changed, and deletes those that have expired. Returns the time of the next expiry.
    async fn store(
        &self,
        namespace: &str,
        rotations: &[Arc<Rotation>],
        workloads: &Workloads,
        ledger: &Ledger,
        plan: &Plan,
        now: Timestamp,
    ) -> anyhow::Result<Option<Timestamp>> {
        let existing: BTreeMap<ObjectName, &Rotation> =
            rotations.iter().filter_map(|it| Some((it.object()?, &**it))).collect();
        let writer = Rotations { api: &self.api, cache: &self.cache, namespace };
        let (mut writes, mut next_expiry) = (Vec::new(), None);
        for (object, status) in rotation::statuses(ledger, &plan.views, |object| existing.get(object).copied(), now) {
            let rotation = existing.get(&object).copied();
            let Some(unchanged) = rotation.filter(|rotation| rotation.status.as_ref() == Some(&status)) else {
                writes.push(async move { writer.store(&object, rotation, status).await });
                continue;
            };
            // The record of a workload's last rollout is also what its `min-interval` counts from.
            let specs = ledger.secrets[&object].ended.keys().filter_map(|name| workloads.get(name)?.spec.as_ref());
            let retention = specs.map(|spec| spec.min_interval).fold(RETENTION, Duration::max);
            let completed = status.history.last().filter(|_| status.phase == Phase::Complete).map(|past| past.time);
            match completed.map(|time| plan::after(time, retention)) {
                Some(expiry) if expiry <= now => writer.delete(unchanged).await?,
                expiry => next_expiry = next_expiry.into_iter().chain(expiry).min(),
            }
        }
        // A Rotation that has just been written gets its expiry at the next pass.
        let next_expiry =
            next_expiry.into_iter().chain((!writes.is_empty()).then(|| plan::after(now, RETENTION))).min();
        stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;
        Ok(next_expiry)
    }

    fn post(&self, namespace: &str, workloads: &Workloads, events: Vec<Event>) {
        events.iter().for_each(|event| self.monitor.count_event(event.reason));
        let with_owner = |event: Event| Some((workloads.get(&event.workload)?.owner.clone(), event));
        events::post(&self.api, namespace, events.into_iter().filter_map(with_owner).collect());
    }
}

impl Memory {
    /// An Event for each workload that has got a new reason for not being rolled.
    fn new_notices(&mut self, plan: &Plan) -> Vec<Event> {
        let (mut earlier, mut events) = (std::mem::take(&mut self.notices), Vec::new());
        for view in &plan.views {
            let (workload, last) = (view.workload.clone(), earlier.remove(&view.workload));
            let notice = view.notice.map(|reason| (reason, view.reason.clone()));
            if let Some((reason, text)) = notice.as_ref().filter(|_| notice != last) {
                let message = match reason {
                    Reason::NotRolled => format!("its pods are behind, but {text}"),
                    _ => text.clone(),
                };
                events.push(Event { workload: workload.clone(), reason: *reason, message });
            }
            self.notices.extend(notice.or(last.filter(|_| !view.state.is_active())).map(|notice| (workload, notice)));
        }
        events
    }

    fn next_clean_up(&mut self, plan: &Plan) -> Option<Action> {
        self.cleaned.retain(|_, time| time.elapsed() < CLEAN_UP_INTERVAL);
        let name = plan.leftovers.iter().find(|name| !self.cleaned.contains_key(*name))?;
        self.cleaned.insert(name.clone(), Instant::now());
        Some(Action::clean_up(name))
    }
}

fn deletion_event(action: &Action, reply: &Reply) -> Option<Event> {
    let (Request::Delete { pod, .. }, Reply::Done { .. }) = (&action.request, reply) else { return None };
    let message =
        format!("pod {pod} had failed and was behind, so it has been deleted. Its replacement gets the newest value");
    Some(Event { workload: action.workload.clone(), reason: Reason::BrokenPodDeleted, message })
}

fn summary(namespace: &str, ledger: &Ledger, plan: &Plan) -> Summary {
    let count = |is_counted: fn(State) -> bool| plan.views.iter().filter(|view| is_counted(view.state)).count();
    let halting = ledger.rollouts.iter().filter(|(_, rollout)| !rollout.halts.is_empty());
    Summary {
        waiting: count(|state| state == State::Waiting),
        rolling: count(State::is_active),
        stuck: count(|state| state == State::Stuck),
        halted: halting
            .filter_map(|(name, it)| Some((format!("{namespace}/{name}"), it.failure.as_ref()?.cause)))
            .collect(),
    }
}
