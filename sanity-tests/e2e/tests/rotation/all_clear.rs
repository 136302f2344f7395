//! No false all-clear and no false alarm: seeded random steps, and after each a comparison of `holders` with what every
//! program has in memory.
//!
//! `SEED` chooses other steps, and `STEPS` another count.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::drivers;
use crate::holder::{CONTAINERS, COPY, Has, Holder, projection, route_of};

const NODES: [Node; 2] = [NODE_1, NODE_2];
/// The pods of the first account name the objects directly, and those of the second through `from`.
const ACCOUNTS: [&str; 2] = ["direct", "from"];
const QUIET: &str = "quiet";

#[derive(Clone, Copy, Debug)]
enum Step {
    Rotate,
    /// A write that restores the value before the last.
    RollBack,
    /// A write that changes no value.
    Annotate,
    /// Has kubelet bring its own volumes up to date, which it would otherwise do once a minute.
    Sync,
    KillContainer,
    KillDriver,
    /// Deletes a driver's pod, which loses its work directory too.
    ReplaceDriver,
    /// Holds a node's driver down, or lets the one that is down start.
    ToggleDriver,
    /// Withdraws an account's access to one object, or gives back the access that was withdrawn.
    ToggleAccess,
    /// Deletes a pod, or replaces the one that is terminating.
    TogglePod,
}

/// How often each step comes in one shuffled round. The quick count is one round, and so has every kind of step.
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

/// The fields are dropped in order, so the driver is back before the pods go.
struct World {
    /// The node whose driver is held down.
    down: Option<(Node, Outage)>,
    /// The node whose driver was killed and is not ready yet.
    restarting: Option<Node>,
    /// Whether the last question took so long that a driver may have given up. On a crowded machine, one can.
    was_slow: bool,
    revoked: Option<(&'static str, Kind)>,
    holders: Vec<Holder>,
    ns: Namespace,
    /// By kind, every value that was written.
    values: BTreeMap<&'static str, Vec<String>>,
    /// By kind, how many writes there were, those that changed no value included.
    writes: BTreeMap<&'static str, usize>,
    /// For each use, that count when its state was last known.
    known_at: BTreeMap<String, usize>,
    /// The UIDs of the pods that have outlived a driver.
    restarted_under: BTreeSet<String>,
    /// For each run of a container and each kind, how many values had been written before the step that started it.
    started_at: BTreeMap<(String, &'static str), usize>,
    /// The container that this step has killed, as its pod's name and its own.
    killed: Option<(String, &'static str)>,
    /// The containers, by pod, name and kind, that were last killed while kubelet had yet to update its volume. Kubelet
    /// then updates it and starts the container at once, in either order.
    raced: BTreeSet<(String, String, &'static str)>,
    /// Whether the drivers judge variables and built-in volumes.
    has_node_identity: bool,
    random: fastrand::Rng,
    /// How many rows had each state.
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
    let known = world.seen["current"] + world.seen["delivered"] + world.seen["old"];
    assert!(2 * known > world.seen.values().sum(), "too many rows were excused");
}

/// Names one container's use of one object by one route.
fn use_of(kind: Kind, row: &Value) -> String {
    format!("{} {} {} {}", kind.name, row["podUid"], row["container"], route_of(row))
}

/// Its containers reload, or use a key that never changes.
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
        let ns = Namespace::new("all-clear");
        KINDS.into_iter().for_each(|kind| drop(ns.put(kind, "db", &[("key", "v0"), ("fixed", "always")])));
        for account in ACCOUNTS {
            ns.account(account);
            ns.allow_both(account, &["db"]);
        }
        start_workload_that_needs_no_rollout(&ns);
        let places = NODES.into_iter().flat_map(|node| ACCOUNTS.map(|account| (node, account)));
        Self {
            down: None,
            restarting: None,
            was_slow: false,
            revoked: None,
            holders: in_parallel(places, |(node, account)| Holder::start(&ns, node, account, account == "from")),
            ns,
            values: KINDS.map(|kind| (kind.name, vec!["v0".to_owned()])).into(),
            writes: KINDS.map(|kind| (kind.name, 0)).into(),
            known_at: BTreeMap::new(),
            restarted_under: BTreeSet::new(),
            started_at: BTreeMap::new(),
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
        let on_node = self.holders.iter().filter(|holder| holder.node == node);
        self.restarted_under.extend(on_node.map(|holder| holder.pod.uid.clone()));
    }

    /// Compares once while the driver is away, too.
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

    /// A new pod needs its node's driver and its account's access, so it gets those back first.
    fn replace_pod(&mut self, index: usize) {
        let Holder { node, account, .. } = self.holders[index];
        self.down.take_if(|(down, _)| *down == node);
        if self.revoked.is_some_and(|(revoked, _)| revoked == account) {
            self.restore_access();
        }
        self.holders[index].replace(&self.ns);
    }

    /// What each container that runs now has of the object, by pod and container.
    fn views(&self, kind: Kind) -> BTreeMap<(String, String), Has> {
        let containers =
            self.holders.iter().flat_map(|holder| CONTAINERS.iter().chain([&COPY]).map(move |it| (holder, *it)));
        let view = |(holder, container): (&Holder, &str)| {
            Some(((holder.pod.name.clone(), container.to_owned()), holder.has(container, kind)?))
        };
        containers.filter_map(view).collect()
    }

    /// Nothing writes the objects meanwhile, but a container can catch up while the command runs. So `old` is held
    /// against what the container saw before, and `current` against what it sees afterwards.
    fn compare(&mut self) {
        let before = KINDS.map(|kind| self.views(kind));
        let start = Instant::now();
        let answers = in_parallel(KINDS, |kind| self.ns.cli(&format!("holders {}/db -o json", kind.resource)));
        self.was_slow = start.elapsed() >= driver::QUERY_DEADLINE
            || answers.iter().any(|ran| ran.out.contains(driver::API_WAS_SLOW));
        let at_once = KINDS.map(|kind| self.views(kind));
        self.holders.iter().for_each(Holder::wait_until_running);
        for (((kind, ran), before), at_once) in KINDS.into_iter().zip(answers).zip(before).zip(at_once) {
            // A container that was between two runs counts by what it then got.
            let mut after = self.views(kind);
            after.extend(at_once);
            for has in after.values() {
                self.started_at.entry((has.run.clone(), kind.name)).or_insert(self.values[kind.name].len());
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
        let is_right = match state.as_str() {
            // A program takes a moment to act on its signal, and no other is on its way.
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
                let may_be_missed = route == "kubelet" && self.may_have_missed_a_state(holder, &container, after, kind);
                is_judged && follows && is_latest(&after.files) && (may_differ || has_raced || may_be_missed)
            }
            // A timestamp shows only that there was a write, which may have restored the container's value.
            "old" => !is_judged || !before.is_some_and(|before| is_latest(&before.files)),
            "unknown" => {
                let is_away = self.is_down(holder.node) || self.restarting == Some(holder.node) || self.was_slow;
                // A `never` volume does not try to refresh, and so is not reported as blocked when it loses access.
                let is_revoked = self.revoked == Some((holder.account, kind)) && row["through"] == "volume";
                // With no process to look at, the driver cannot always tell what the next run will have.
                let is_changing = holder.is_terminating || self.killed == Some((holder.pod.name.clone(), &container));
                is_away
                    || row["blocked"].is_string()
                    || is_revoked
                    || is_changing
                    || self.awaits_token(holder, kind, row)
            }
            _ => state == "untracked" && !is_judged,
        };
        assert!(is_right, "the {} has {latest}; the container had {before:?}, then {after:?}: {row}", kind.name);
        if state != "unknown" {
            self.known_at.insert(use_of(kind, row), self.writes[kind.name]);
        }
        let state = if state == "unknown" && self.was_slow { "unknown, and slow".to_owned() } else { state };
        *self.seen.entry(state).or_default() += 1;
    }

    /// Whether kubelet may have written its volume twice between two looks of the driver, for the other object's sake.
    /// Nothing then shows what this object's file had in between. Only the last of the two writes need have come while the
    /// container ran, if the driver was away at its start.
    fn may_have_missed_a_state(&self, holder: &Holder, container: &str, has: &Has, kind: Kind) -> bool {
        let other = KINDS.into_iter().find(|other| *other != kind).unwrap().name;
        let since_start = self.started_at.get(&(has.run.clone(), other)).map_or(0, |at| self.values[other].len() - at);
        let at_start = self.raced.contains(&(holder.pod.name.clone(), container.to_owned(), other));
        let needed = if self.restarted_under.contains(&holder.pod.uid) { 1 } else { 2 };
        since_start + usize::from(at_start) >= needed
    }

    fn check_for_a_needless_rollout(&self) {
        let ran = self.ns.cli("restart secret/db cm/db --dry-run -o json");
        let document: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
        assert!(!document["workloads"].to_string().contains(QUIET), "a needless rollout: {}", ran.err);
    }

    /// Whether the row is unknown only because the driver is not quite back: it cannot read a new version until kubelet
    /// has given it the pod's token. That is no excuse for a version that it has already answered about.
    fn awaits_token(&self, holder: &Holder, kind: Kind, row: &Value) -> bool {
        // Left to itself, kubelet would take as long as a hundred steps, and those would test little.
        holder.pod.republish();
        api::text(&row["cause"]).contains("no token")
            && self.restarted_under.contains(&holder.pod.uid)
            && self.known_at.get(&use_of(kind, row)) != Some(&self.writes[kind.name])
    }

    /// `kubectl exec` is too slow to run in every container after every step. A sample shows that it reads the
    /// same as the quick way does.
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
