//! Checks that `holders` never calls a container `current` when it has an old value, or `old` when it has the newest.
//! The test takes seeded random steps, and after each step compares `holders` with what every program has in memory.
//!
//! `SEED` sets the random seed, and `STEPS` the number of steps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::drivers;
use crate::holder::{CONTAINERS, COPY, Has, Holder, projection, route_of};
use crate::writes::Writes;

const NODES: [Node; 2] = [NODE_1, NODE_2];
/// The two service accounts. Pods of `direct` name the objects directly, and pods of `from` take them from built-in
/// volumes.
const ACCOUNTS: [&str; 2] = ["direct", "from"];
const QUIET: &str = "quiet";
/// The most steps for which a driver is held down. No row of a node can be checked while its driver is down.
const LONGEST_OUTAGE: usize = 6;
/// Words from each cause of `unknown` for a container that has just exited or started.
const BETWEEN_RUNS: [&str; 4] = ["finds no process", "has no process", "has not started yet", "latest run"];
/// Words from each cause of `unknown` for an answer that timed out, which can happen on a busy machine.
const OUT_OF_TIME: [&str; 4] = [driver::API_WAS_SLOW, "gave no answer", "answered in time", "the driver is overloaded"];
/// How long a driver waits for the API server or for the runtime. An answer that came sooner cannot have timed out.
const SHORTEST_DEADLINE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug)]
enum Step {
    Rotate,
    /// A write that restores the value before the last.
    RollBack,
    /// A write that changes no value.
    Annotate,
    /// Prompts kubelet to update the pods' built-in volumes, which it would otherwise do once a minute.
    Sync,
    KillContainer,
    KillDriver,
    /// Deletes a driver's pod, which loses its work directory too.
    ReplaceDriver,
    /// Holds a node's driver down for [`LONGEST_OUTAGE`] steps, or restarts the driver that is down.
    ToggleDriver,
    /// Withdraws an account's access to one object, or gives back the access that was withdrawn.
    ToggleAccess,
    /// Deletes a pod, or replaces the pod that is terminating.
    TogglePod,
}

/// How often each step comes in one shuffled round. The quick run is one round, and so has every kind of step.
const ROUND: [(Step, usize); 10] = [
    (Step::Rotate, 11),
    (Step::RollBack, 3),
    (Step::Sync, 4),
    (Step::Annotate, 2),
    (Step::KillContainer, 8),
    (Step::KillDriver, 1),
    (Step::ReplaceDriver, 1),
    (Step::ToggleDriver, 2),
    (Step::ToggleAccess, 4),
    (Step::TogglePod, 4),
];

/// The state of the test. The fields are dropped in order, so the driver is back before the pods are deleted.
struct World {
    /// The node whose driver is held down.
    down: Option<(Node, Outage)>,
    /// For how many steps that driver has been down.
    steps_down: usize,
    /// The node whose driver was killed and is not ready yet.
    restarting: Option<Node>,
    revoked: Option<(&'static str, Kind)>,
    holders: Vec<Holder>,
    ns: Namespace,
    /// Every value that was written, by kind of object.
    values: BTreeMap<&'static str, Vec<String>>,
    /// The number of writes of each kind of object, including writes that changed no value.
    writes: BTreeMap<&'static str, usize>,
    /// For each container's use of an object, the number of writes at the time when its state was last known.
    known_at: BTreeMap<String, usize>,
    /// The UIDs of the pods that have outlived a driver.
    restarted_under: BTreeSet<String>,
    /// For each run of a container and each kind, how many values had been written before the step that started it.
    started_at: BTreeMap<(String, &'static str), usize>,
    /// For each run of a container, the time at which the step that started it began.
    started_after: BTreeMap<String, SystemTime>,
    step_began: SystemTime,
    kubelets_writes: Writes,
    /// The container that this step has killed, as its pod's name and its own.
    killed: Option<(String, &'static str)>,
    /// The containers, by pod, name and kind, that were last killed before kubelet had updated their built-in volume.
    /// Kubelet then updates the volume and starts the container at about the same time, in either order.
    raced: BTreeSet<(String, String, &'static str)>,
    /// Whether the drivers judge variables and built-in volumes.
    has_node_identity: bool,
    random: fastrand::Rng,
    /// The number of rows that had each state. Rows that were `unknown` are counted by the fault that explains them.
    seen: BTreeMap<String, usize>,
}

#[test]
fn soak_no_false_all_clear() {
    let _alone = alone();
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<usize>().expect("a number"));
    let seed = number("SEED").unwrap_or(1);
    let mut world = World::new(seed as u64);
    let mut round: Vec<_> = ROUND.into_iter().flat_map(|(step, times)| vec![step; times]).collect();
    world.compare();
    for index in 0..number("STEPS").unwrap_or(count(round.len(), 500)) {
        let place = index % round.len();
        if place == 0 {
            world.random.shuffle(&mut round);
        }
        print!("seed {seed}, step {index}: {:?} ", round[place]);
        world.take(round[place]);
        world.compare();
        if index % 4 == 0 {
            world.check_one_view_by_exec();
            world.check_for_a_needless_rollout();
        }
    }
    println!("{:?}", world.seen);
    for state in ["current", "delivered", "old"] {
        assert!(world.seen.contains_key(state), "no row was ever {state}, so the steps test too little");
    }
    let unknown: usize =
        world.seen.iter().filter(|(state, _)| state.starts_with("unknown")).map(|(_, rows)| rows).sum();
    assert!(4 * unknown < world.seen.values().sum(), "the faults hide so many rows that the steps test too little");
}

/// Names one container's use of one object by one route.
fn use_of(kind: Kind, row: &Value) -> String {
    format!("{} {} {} {}", kind.name, row["podUid"], row["container"], route_of(row))
}

/// Starts a Deployment that must never need a rollout: its containers reload their files, or use a key that never
/// changes.
fn start_workload_that_needs_no_rollout(ns: &Namespace) {
    ns.allow_both(ACCOUNT, &["db"]);
    let spec =
        PodSpec::new(QUIET).volume("v", &[("secrets", "db"), ("configMaps", "db"), ("refresh", "live")]).listening();
    let mut spec = spec.container("reloader").annotation("downward.csi/reloads", "reloader");
    if driver::has_node_identity() {
        let fixed = json!({"secretKeyRef": {"name": "db", "key": "fixed"}});
        spec = spec
            .any_volume("kubelet", projection())
            .with_container(json!({"env": [{"name": "A", "valueFrom": fixed}]}));
    }
    ns.create(&spec.annotation("signal.downward.csi/main", "HUP").workload("Deployment"));
    eventually("the workload has a pod", || ns.pods(&format!("app={QUIET}")).pop()).listener("reloader");
}

impl World {
    fn new(seed: u64) -> Self {
        let (ns, step_began) = (Namespace::new("all-clear"), SystemTime::now());
        KINDS.into_iter().for_each(|kind| drop(ns.put(kind, "db", &[("key", "v0"), ("fixed", "always")])));
        for account in ACCOUNTS {
            ns.account(account);
            ns.allow_both(account, &["db"]);
        }
        start_workload_that_needs_no_rollout(&ns);
        let places = NODES.into_iter().flat_map(|node| ACCOUNTS.map(|account| (node, account)));
        Self {
            down: None,
            steps_down: 0,
            restarting: None,
            revoked: None,
            holders: in_parallel(places, |(node, account)| Holder::start(&ns, node, account, account == "from")),
            ns,
            values: KINDS.map(|kind| (kind.name, vec!["v0".to_owned()])).into(),
            writes: KINDS.map(|kind| (kind.name, 0)).into(),
            known_at: BTreeMap::new(),
            restarted_under: BTreeSet::new(),
            started_at: BTreeMap::new(),
            started_after: BTreeMap::new(),
            step_began,
            kubelets_writes: Writes::default(),
            killed: None,
            raced: BTreeSet::new(),
            has_node_identity: driver::has_node_identity(),
            random: fastrand::Rng::with_seed(seed),
            seen: BTreeMap::new(),
        }
    }

    fn is_down(&self, node: Node) -> bool {
        self.down.as_ref().is_some_and(|(down, _)| *down == node)
    }

    fn take(&mut self, step: Step) {
        self.step_began = SystemTime::now();
        self.kubelets_writes.note(&self.holders);
        self.steps_down = if self.down.is_some() { self.steps_down + 1 } else { 0 };
        if self.steps_down >= LONGEST_OUTAGE {
            (self.down, self.steps_down) = (None, 0);
        }
        let kind = self.random.choice(KINDS).unwrap();
        let node = self.random.choice(NODES.into_iter().filter(|node| !self.is_down(*node)).collect::<Vec<_>>());
        let node = node.unwrap();
        let staying: Vec<_> = (0..self.holders.len()).filter(|&index| !self.holders[index].is_terminating).collect();
        let holder = self.random.choice(staying).unwrap();
        let container = self.random.choice(CONTAINERS).unwrap();
        println!("({}, {}, {container} of {})", kind.name, node.name, self.holders[holder].pod.name);
        if matches!(step, Step::Rotate | Step::RollBack | Step::Annotate) {
            *self.writes.get_mut(kind.name).unwrap() += 1;
        }
        self.killed = matches!(step, Step::KillContainer).then(|| (self.holders[holder].pod.name.clone(), container));
        let history = &self.values[kind.name];
        match step {
            Step::Rotate => self.write(kind, format!("v{}", history.len())),
            Step::RollBack => self.write(kind, history[history.len().saturating_sub(2)].clone()),
            Step::Annotate => {
                let patch = json!({"metadata": {"annotations": {"note": self.random.u64(..).to_string()}}});
                api::patch(&self.ns.path("v1", &format!("{}/db", kind.resource)), &patch);
            }
            Step::Sync => self.holders.iter().for_each(|holder| holder.pod.republish()),
            // The comparison follows at once, so it asks while the container is between two runs.
            Step::KillContainer => self.kill(holder, container),
            Step::KillDriver => self.restart_driver(node, |pod| pod.main().kill()),
            Step::ReplaceDriver => self.restart_driver(node, Pod::delete),
            Step::ToggleDriver if self.down.is_some() => self.down = None,
            Step::ToggleDriver => {
                self.note_restart(node);
                self.down = Some((node, drivers::hold(node)));
            }
            Step::ToggleAccess if self.revoked.is_some() => self.restore_access(),
            Step::ToggleAccess => {
                self.ns.revoke(self.holders[holder].account, kind, "db");
                self.revoked = Some((self.holders[holder].account, kind));
            }
            Step::TogglePod => match self.holders.iter().position(|holder| holder.is_terminating) {
                Some(terminating) => self.replace_pod(terminating),
                None => self.holders[holder].terminate(),
            },
        }
        self.kubelets_writes.end_outages(self.down.as_ref().map(|(node, _)| *node));
    }

    fn write(&mut self, kind: Kind, value: String) {
        self.ns.put(kind, "db", &[("key", &*value), ("fixed", "always")]);
        self.values.get_mut(kind.name).unwrap().push(value);
    }

    fn kill(&mut self, holder: usize, container: &str) {
        let holder = &self.holders[holder];
        for kind in KINDS {
            let files = holder.has(container, kind).and_then(|mut has| has.files.remove("kubelet")).unwrap_or_default();
            let key = (holder.pod.name.clone(), container.to_owned(), kind.name);
            match files.iter().all(|value| self.values[kind.name].last() == Some(value)) {
                true => self.raced.remove(&key),
                false => self.raced.insert(key),
            };
        }
        holder.pod.container(container).kill();
    }

    fn note_restart(&mut self, node: Node) {
        self.kubelets_writes.begin_outage(node);
        let on_node = self.holders.iter().filter(|holder| holder.node == node);
        self.restarted_under.extend(on_node.map(|holder| holder.pod.uid.clone()));
    }

    /// Ends the node's driver with `end`, compares once while the driver is down, and waits until it is ready again.
    fn restart_driver(&mut self, node: Node, end: impl FnOnce(&Pod)) {
        self.note_restart(node);
        end(&driver::pod_on(node));
        self.restarting = Some(node);
        self.compare();
        drivers::wait_until_ready(node);
        self.restarting = None;
    }

    fn restore_access(&mut self) {
        if let Some((account, kind)) = self.revoked.take() {
            self.ns.allow(account, kind, &["db"]);
        }
    }

    /// Replaces a pod. The new pod needs its node's driver and its account's access, so those are restored first.
    fn replace_pod(&mut self, index: usize) {
        let Holder { node, account, .. } = self.holders[index];
        self.down.take_if(|(down, _)| *down == node);
        if self.revoked.is_some_and(|(revoked, _)| revoked == account) {
            self.restore_access();
        }
        self.holders[index].replace(&self.ns);
    }

    /// The values of the object that each running container has, by pod and container.
    fn views(&self, kind: Kind) -> BTreeMap<(String, String), Has> {
        let containers =
            self.holders.iter().flat_map(|holder| CONTAINERS.iter().chain([&COPY]).map(move |it| (holder, *it)));
        let view = |(holder, container): (&Holder, &str)| {
            Some(((holder.pod.name.clone(), container.to_owned()), holder.has(container, kind)?))
        };
        containers.filter_map(view).collect()
    }

    /// Runs `holders` for each kind of object, and retries while a row is `unknown` because of a timeout. The test does
    /// not cause timeouts, so they are never accepted as the explanation of a row.
    fn ask(&self) -> Vec<Ran> {
        eventually("the drivers answer in time", || {
            let (ns, start) = (&self.ns, Instant::now());
            let answers = in_parallel(KINDS, |kind| ns.cli(&format!("holders {}/db -o json", kind.resource)));
            let was_slow = start.elapsed() >= SHORTEST_DEADLINE;
            for (kind, ran) in KINDS.into_iter().zip(&answers).filter(|_| was_slow) {
                let is_unexplained = |row: &Value| row["state"] == "unknown" && self.fault_behind(kind, row).is_none();
                let is_late = |row: &Value| OUT_OF_TIME.iter().any(|words| api::text(&row["cause"]).contains(words));
                if let Some(row) = ran.holders().into_iter().filter(is_unexplained).find(is_late) {
                    return Err(row);
                }
            }
            Ok(answers)
        })
    }

    /// Compares the output of `holders` with what the containers really have. Nothing writes the objects meanwhile, but
    /// a container can catch up while the command runs. So `old` is checked against what the container had before the
    /// command, and `current` against what it has afterwards.
    fn compare(&mut self) {
        self.kubelets_writes.note(&self.holders);
        let before = KINDS.map(|kind| self.views(kind));
        let answers = self.ask();
        self.kubelets_writes.note(&self.holders);
        let at_once = KINDS.map(|kind| self.views(kind));
        self.holders.iter().for_each(Holder::wait_until_running);
        for (((kind, ran), before), at_once) in KINDS.into_iter().zip(answers).zip(before).zip(at_once) {
            // A container that was between two runs is judged by the values that its next run got.
            let mut after = self.views(kind);
            after.extend(at_once);
            for has in after.values() {
                self.started_at.entry((has.run.clone(), kind.name)).or_insert(self.values[kind.name].len());
                self.started_after.entry(has.run.clone()).or_insert(self.step_began);
            }
            let rows = ran.holders();
            let of_holders = Vec::from_iter(rows.iter().filter(|row| row["workload"] != format!("deployment/{QUIET}")));
            assert_eq!(
                of_holders.len(),
                after.values().map(|has| has.files.len()).sum::<usize>(),
                "a use is not listed: {ran:?}"
            );
            for row in of_holders {
                let container = (api::text(&row["pod"]), api::text(&row["container"]));
                self.judge(kind, row, before.get(&container), &after[&container]);
            }
            let has = |states: &[&str]| rows.iter().any(|row| states.iter().any(|state| row["state"] == *state));
            let status = if has(&["old", "delivered", "unknown"]) { 1 } else { 3 * i32::from(has(&["untracked"])) };
            // A driver that is away or has just started cannot rule out a pod that was deleted by force.
            assert!(ran.code == status || ran.code == 1 && ran.err.contains("deleted by force"), "{ran:?}");
        }
    }

    fn judge(&mut self, kind: Kind, row: &Value, before: Option<&Has>, after: &Has) {
        let (values, route, container) = (&self.values[kind.name], route_of(row), api::text(&row["container"]));
        let latest = values.last().unwrap();
        let is_latest = |view: &BTreeMap<String, Vec<String>>| view[route].iter().all(|value| value == latest);
        let holder = self.holders.iter().find(|holder| row["podUid"] == holder.pod.uid).unwrap();
        let is_judged = row["through"] == "volume" || self.has_node_identity;
        let state = api::text(&row["state"]);
        let fault = (state == "unknown").then(|| self.fault_behind(kind, row)).flatten();
        let is_right = match state.as_str() {
            // A program takes a moment to act on its signal. No further signal is pending, so waiting hides no error.
            "current" if (container.as_str(), route) == ("listener", "live") && is_latest(&after.files) => {
                eventually("the listener has read its files", || {
                    is_latest(&holder.has(&container, kind).unwrap().memory)
                });
                true
            }
            "current" => is_judged && is_latest(&after.memory) && is_latest(&after.files),
            "delivered" => {
                let follows =
                    ["live", "kubelet"].contains(&route) && !["parts", "reloader", COPY].contains(&&*container);
                let was_written =
                    values[self.started_at[&(after.run.clone(), kind.name)] - 1..].iter().any(|it| it != latest);
                let may_differ = before.is_none_or(|before| was_written || !is_latest(&before.memory));
                let has_raced =
                    route == "kubelet" && self.raced.contains(&(holder.pod.name.clone(), container.clone(), kind.name));
                let may_be_missed = route == "kubelet"
                    && self.kubelets_writes.may_have_missed_one(holder, self.started_after[&after.run]);
                is_judged && follows && is_latest(&after.files) && (may_differ || has_raced || may_be_missed)
            }
            // A timestamp shows only that there was a write, which may have restored the container's value.
            "old" => !is_judged || !before.is_some_and(|before| is_latest(&before.files)),
            "unknown" => fault.is_some(),
            _ => state == "untracked" && !is_judged,
        };
        assert!(is_right, "the {} has {latest}; the container had {before:?}, then {after:?}: {row}", kind.name);
        if state != "unknown" {
            self.known_at.insert(use_of(kind, row), self.writes[kind.name]);
        } else if api::text(&row["cause"]).contains("no token") {
            // Unprompted, kubelet would take as long as a hundred steps to send a token, and those steps would test
            // little.
            holder.pod.republish();
        }
        *self.seen.entry(fault.map_or(state, str::to_owned)).or_default() += 1;
    }

    /// The fault, caused by the test, that explains why a row is `unknown`. The row's cause must match that fault.
    fn fault_behind(&self, kind: Kind, row: &Value) -> Option<&'static str> {
        let holder = self.holders.iter().find(|holder| row["podUid"] == holder.pod.uid)?;
        let says = |words: &str| api::text(&row["cause"]).contains(words);
        let is_killed =
            self.killed.as_ref().is_some_and(|(pod, container)| row["pod"] == *pod && row["container"] == *container);
        if self.restarting == Some(holder.node) || (self.is_down(holder.node) && says("cannot ask the driver")) {
            Some("unknown: the driver is away")
        } else if self.revoked == Some((holder.account, kind))
            && row["through"] == "volume"
            && says("may no longer read")
        {
            Some("unknown: access is withdrawn")
        } else if is_killed && BETWEEN_RUNS.into_iter().any(says) {
            Some("unknown: the container was killed")
        } else {
            (says("no token") && self.awaits_token(holder, kind, row)).then_some("unknown: the driver has restarted")
        }
    }

    fn check_for_a_needless_rollout(&self) {
        let ran = self.ns.cli("restart secret/db cm/db --dry-run -o json");
        let document: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
        assert!(!document["workloads"].to_string().contains(QUIET), "a needless rollout: {}", ran.err);
    }

    /// True if the row may be `unknown` because a restarted driver cannot read a new version until kubelet has sent the
    /// pod's token. That does not explain a row for a version whose state the driver has reported before.
    fn awaits_token(&self, holder: &Holder, kind: Kind, row: &Value) -> bool {
        self.restarted_under.contains(&holder.pod.uid)
            && self.known_at.get(&use_of(kind, row)) != Some(&self.writes[kind.name])
    }

    /// Checks in one random container that `kubectl exec` reads the same values as the test reads through `/proc`.
    /// `kubectl exec` is too slow to run in every container after every step.
    fn check_one_view_by_exec(&mut self) {
        let holder = self.random.choice(&self.holders).unwrap();
        let container = self.random.choice(CONTAINERS).unwrap();
        let kind = self.random.choice(KINDS).unwrap();
        eventually("kubectl exec reads the same", || {
            let views = [holder.files_by_exec(container, kind), holder.has(container, kind).map(|has| has.files)];
            if views[0].is_some() && views[0] == views[1] { Ok(()) } else { Err(format!("{views:?}")) }
        });
    }
}
