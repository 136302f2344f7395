//! A cluster in memory: objects, workloads whose controllers replace pods, and nodes that report with some delay.
//!
//! A pod keeps the values that it started with, as under `adopt=never`, and crashes if one of them is [`BAD`].

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use downward_csi_model::change::{Change, Lag, Report, Revision};
use downward_csi_model::source::{Kind, ObjectName, Owner};

use crate::controller::cluster::{Behind, Cluster, Look, Member};
use crate::controller::record::{Record, Subject};

pub const BAD: u32 = 0;
/// A pod with this value runs, and is never ready.
pub const HANGS: u32 = 1;
pub const REPLICAS: usize = 3;

pub struct Object {
    pub namespace: &'static str,
    pub value: u32,
    pub version: u128,
}

pub struct Pod {
    pub member: Member,
    /// By the index of each object that it uses.
    pub values: BTreeMap<usize, u32>,
    age: u32,
}

pub struct Workload {
    pub subject: Subject,
    pub uses: Vec<usize>,
    pub stamp: Option<String>,
    pub pods: Vec<Pod>,
    /// Whether an operator takes each stamp back.
    pub is_guarded: bool,
    pub min_interval: Duration,
    /// Each stamp that has changed its template, and when.
    pub stamped: Vec<(Option<String>, u64)>,
}

#[derive(Default)]
pub struct World {
    pub random: fastrand::Rng,
    /// In seconds.
    pub now: u64,
    pub objects: Vec<Object>,
    pub workloads: Vec<Workload>,
    pub records: BTreeMap<String, Record>,
    /// One call in this many fails, before or after its effect. With 0, none does.
    pub fault_rate: u32,
    pub faults: usize,
    /// Each Event's workload and reason.
    pub events: Vec<(String, &'static str)>,
    /// Whether the controller has just deleted a pod that it should not have.
    pub has_lost_a_good_pod: bool,
    serial: u128,
}

pub fn name_of(object: usize) -> ObjectName {
    ObjectName { kind: Kind::Secret, name: format!("s{object}") }
}

impl World {
    pub fn add_object(&mut self, namespace: &'static str) -> usize {
        self.objects.push(Object { namespace, value: 2, version: 0 });
        self.objects.len() - 1
    }

    pub fn add_workload(&mut self, kind: &str, name: &str, uses: &[usize]) -> &mut Workload {
        let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" }.to_owned();
        let owner = Owner { api_version, kind: kind.to_owned(), name: name.to_owned(), uid: name.to_owned() };
        let mut workload = Workload {
            subject: Subject { namespace: self.objects[uses[0]].namespace.to_owned(), owner },
            uses: uses.to_vec(),
            stamp: None,
            pods: Vec::new(),
            is_guarded: false,
            min_interval: Duration::ZERO,
            stamped: Vec::new(),
        };
        (0..REPLICAS).for_each(|_| workload.add_pod(&self.objects, &mut self.serial));
        self.workloads.push_mut(workload)
    }

    pub fn write(&mut self, object: usize, value: u32) {
        self.serial += 1;
        (self.objects[object].value, self.objects[object].version) = (value, self.serial);
    }

    /// One second of Kubernetes.
    pub fn tick(&mut self) {
        self.now += 1;
        for workload in &mut self.workloads {
            if workload.is_guarded {
                workload.stamp = None;
            }
            workload.replace_pods(&self.objects, &mut self.serial);
            for pod in &mut workload.pods {
                pod.run();
                pod.member.min_interval = workload.min_interval;
                // Each node hears of a change within 3 s.
                if self.now.is_multiple_of(3) || self.random.bool() {
                    pod.report(&self.objects);
                }
            }
        }
    }

    /// What the controller's watch shows.
    pub fn behind(&self) -> Vec<Behind> {
        let of = |workload: &Workload| {
            let pods = workload.pods.iter().map(|pod| &pod.member).filter(|pod| pod.behind().is_some());
            Behind { workload: workload.subject.clone(), pods: pods.cloned().collect() }
        };
        self.workloads.iter().map(of).filter(|behind| !behind.pods.is_empty()).collect()
    }

    /// For the message of a failure.
    pub fn describe(&self) -> String {
        let mut lines = Vec::from_iter(self.objects.iter().map(|it| format!("{} at {}", it.value, it.version)));
        for Workload { subject, stamp, stamped, pods, .. } in &self.workloads {
            let record = self.records.get(&subject.owner.uid);
            let record =
                record.map(|it| format!("{:?} {:?} for {}, after {}", it.phase, it.purpose, it.change, it.covered));
            let events = self.events.iter().filter(|(name, _)| *name == subject.owner.name).map(|(_, reason)| reason);
            lines.push(format!("{subject}: {stamp:?}, {record:?}, {stamped:?}, {:?}", Vec::from_iter(events)));
            lines.extend(pods.iter().map(|Pod { member, values, .. }| {
                let report = member.report.as_ref().map(|it| (it.lag, it.change.to_string()));
                format!("    {values:?} {:?} {:?} {report:?}", member.stamp, member.unready)
            }));
        }
        lines.join("\n")
    }

    fn call<T>(&mut self, effect: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let fails = self.fault_rate > 0 && self.random.u32(..self.fault_rate) == 0;
        self.faults += usize::from(fails);
        ensure!(!fails || self.random.bool(), "the request was lost");
        let result = effect(self);
        ensure!(!fails, "the answer was lost");
        Ok(result)
    }

    fn find(&mut self, subject: &Subject) -> Option<&mut Workload> {
        self.workloads.iter_mut().find(|workload| workload.subject == *subject)
    }
}

impl Workload {
    fn add_pod(&mut self, objects: &[Object], serial: &mut u128) {
        *serial += 1;
        let member = Member {
            name: format!("p{serial}"),
            uid: format!("p{serial}"),
            stamp: self.stamp.clone(),
            report: None,
            unready: Some("it is starting".to_owned()),
            crash_loop: None,
            restarts: 0,
            min_interval: self.min_interval,
        };
        self.pods.push(Pod { member, values: self.uses.iter().map(|it| (*it, objects[*it].value)).collect(), age: 0 });
    }

    pub fn is_updating(&self) -> bool {
        self.pods.iter().any(|pod| pod.member.stamp != self.stamp)
    }

    pub fn is_rolled_out(&self) -> bool {
        !self.is_updating() && self.pods.len() == REPLICAS && self.pods.iter().all(Pod::is_ready)
    }

    fn replace_pods(&mut self, objects: &[Object], serial: &mut u128) {
        let old =
            |is_ready| self.pods.iter().position(|pod| pod.member.stamp != self.stamp && pod.is_ready() == is_ready);
        let ready = self.pods.iter().filter(|pod| pod.is_ready()).count();
        let (remove, add) = match self.subject.owner.kind.as_str() {
            // It starts one pod more than it needs, and drops any old one that is not ready.
            "Deployment" => {
                let room = REPLICAS + usize::from(self.is_updating());
                let has_all = self.pods.iter().filter(|pod| pod.member.stamp == self.stamp).count() >= REPLICAS;
                (old(false).or(old(true).filter(|_| ready > REPLICAS)), self.pods.len() < room && !has_all)
            }
            // It replaces one pod at a time, and only while all are ready.
            _ => (old(true).filter(|_| ready == REPLICAS), self.pods.len() < REPLICAS),
        };
        match remove {
            Some(index) => drop(self.pods.remove(index)),
            None if add => self.add_pod(objects, serial),
            None => {}
        }
    }
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.member.unready.is_none()
    }

    pub fn has(&self, value: u32) -> bool {
        self.values.values().any(|own| *own == value)
    }

    pub fn lacks(&self, objects: &[Object]) -> impl Iterator<Item = usize> {
        self.values.iter().filter(|(object, value)| objects[**object].value != **value).map(|(object, _)| *object)
    }

    fn run(&mut self) {
        self.age += 1;
        if self.age == 3 && self.has(BAD) {
            self.member.crash_loop = Some("it is in a crash loop".to_owned());
        } else if self.age == 2 && !self.has(BAD) && !self.has(HANGS) {
            self.member.unready = None;
        }
    }

    pub fn report(&mut self, objects: &[Object]) {
        let now = |object: usize| (name_of(object), Revision::Version(objects[object].version));
        let lacking: Change = self.lacks(objects).map(now).collect();
        let (lag, change) = match self.member.behind() {
            _ if !lacking.is_empty() => (Lag::Old, lacking),
            None => return,
            Some(earlier) => {
                let listed = self.values.keys().filter(|it| earlier.change.of(&name_of(**it)).next().is_some());
                (Lag::CaughtUp, listed.copied().map(now).collect())
            }
        };
        self.member.report = Some(Report { lag, change, cause: String::new() });
    }
}

impl Cluster for RefCell<World> {
    async fn records(&self) -> Result<Vec<Record>> {
        self.borrow_mut().call(|world| world.records.values().cloned().collect())
    }

    async fn save(&self, record: &Record) -> Result<()> {
        self.borrow_mut().call(|world| drop(world.records.insert(record.workload.owner.uid.clone(), record.clone())))
    }

    async fn forget(&self, workload: &Subject) -> Result<()> {
        self.borrow_mut().call(|world| drop(world.records.remove(&workload.owner.uid)))
    }

    async fn look(&self, workload: &Subject) -> Result<Option<Look>> {
        self.borrow_mut().call(|world| {
            world.find(workload).map(|workload| Look {
                stamp: workload.stamp.clone(),
                obstacle: None,
                is_updating: workload.is_updating(),
                is_rolled_out: workload.is_rolled_out(),
                pods: workload.pods.iter().map(|pod| pod.member.clone()).collect(),
                has_terminating_pod: workload.pods.len() < REPLICAS,
            })
        })
    }

    async fn stamp(&self, workload: &Subject, stamp: Option<&str>, is_dry_run: bool) -> Result<()> {
        self.borrow_mut().call(|world| {
            let now = world.now;
            if let Some(workload) = world.find(workload).filter(|it| !is_dry_run && it.stamp.as_deref() != stamp) {
                workload.stamp = stamp.map(str::to_owned);
                workload.stamped.push((workload.stamp.clone(), now));
            }
        })
    }

    async fn delete(&self, workload: &Subject, pod: &Member) -> Result<()> {
        self.borrow_mut().call(|world| {
            let pods = &mut world.find(workload).unwrap().pods;
            let deleted = pods.remove(pods.iter().position(|it| it.member.uid == pod.uid).unwrap());
            world.has_lost_a_good_pod |=
                deleted.is_ready() || deleted.member.behind().is_none() || workload.owner.kind != "StatefulSet";
        })
    }

    async fn tell(&self, workload: &Subject, _: bool, reason: &'static str, _: String) {
        self.borrow_mut().events.push((workload.owner.name.clone(), reason));
    }
}
