//! Simulates one workload, as Kubernetes' Deployment, ReplicaSet, StatefulSet and DaemonSet controllers run it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::source::Owner;

use super::pods::{Fault, LIVENESS, Secrets, SimPod, object};
use crate::plan::{MinReady, Spec, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A Deployment. Both of its limits are percentages.
    Deployment {
        max_surge: u32,
        max_unavailable: u32,
    },
    Recreate,
    StatefulSet {
        is_ordered: bool,
    },
    DaemonSet {
        surges: bool,
    },
}

/// A problem with a workload that is unrelated to any Secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sickness {
    /// Every container that starts has this fault.
    Program(Fault),
    Unschedulable,
    /// No pod beyond the number of replicas can be created.
    Quota,
    /// The API server refuses every request of the engine.
    Refuses,
    /// A policy forbids changes of the workload's pods.
    FixedPods,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub annotation: Option<String>,
    /// The `replicas` and the `minReadySeconds` of the template's ReplicaSet.
    size: u32,
    min_ready: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct App {
    pub name: String,
    pub shape: Shape,
    pub replicas: u32,
    pub uses: Vec<&'static str>,
    /// True if a container that restarts keeps its pod's first values, as under `refresh: never`.
    pub is_pinned: bool,
    pub has_liveness_probe: bool,
    pub startup: u64,
    pub grace: u64,
    pub after: Vec<String>,
    pub min_ready: MinReady,
    pub min_ready_seconds: u64,
    /// True if the workload has the annotation `replace-by: eviction`.
    pub is_by_eviction: bool,
    /// True if an operator controls the workload.
    pub is_managed: bool,
    /// A number that represents the pod spec. Changing it simulates a new deployment.
    pub image: u32,
    pub is_paused: bool,
    pub is_enabled: bool,
    /// True if the workload's Secrets are opted out, so that its pods have no reports.
    pub is_unreported: bool,
    pub sickness: Option<Sickness>,
    pub generation: i64,
    pub templates: Vec<Template>,
    /// The indexes of the current template and of the one before it.
    pub current: usize,
    pub previous: usize,
    pub pods: Vec<SimPod>,
    pub pods_made: u32,
    /// How many healthy pods a rollout has removed that no healthy pod had replaced yet.
    pub taken: u32,
    /// How many of a DaemonSet's nodes are down.
    pub dead_slots: u32,
}

/// What a workload's controller knows of the rest of the cluster.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: u64,
    pub secrets: &'a Secrets,
    pub down_nodes: &'a BTreeSet<u32>,
    /// True while no kubelet gets a pod's status to the API server.
    pub is_kubelet_late: bool,
}

impl App {
    pub fn new(name: &str, shape: Shape, replicas: u32) -> Self {
        Self {
            name: name.to_owned(),
            shape,
            replicas,
            uses: vec![super::DB],
            is_pinned: false,
            has_liveness_probe: false,
            startup: 2,
            grace: 2,
            after: Vec::new(),
            min_ready: MinReady::Unset,
            min_ready_seconds: 0,
            is_by_eviction: false,
            is_managed: false,
            image: 1,
            is_paused: false,
            is_enabled: true,
            is_unreported: false,
            sickness: None,
            generation: 1,
            templates: vec![Template { size: replicas, ..Template::default() }],
            current: 0,
            previous: 0,
            pods: Vec::new(),
            pods_made: 0,
            taken: 0,
            dead_slots: 0,
        }
    }

    pub fn owner(&self) -> Owner {
        let kind = match self.shape {
            Shape::Deployment { .. } | Shape::Recreate => "Deployment",
            Shape::StatefulSet { .. } => "StatefulSet",
            Shape::DaemonSet { .. } => "DaemonSet",
        };
        Owner { api_version: "apps/v1".into(), kind: kind.into(), name: self.name.clone(), uid: self.name.clone() }
    }

    pub fn full_name(&self) -> String {
        crate::kinds::name_of(&self.owner())
    }

    pub fn live(&self) -> impl Iterator<Item = &SimPod> + Clone {
        self.pods.iter().filter(|pod| pod.is_live())
    }

    pub fn healthy(&self) -> u32 {
        self.live().filter(|pod| pod.is_healthy()).count() as u32
    }

    pub fn is_updating(&self) -> bool {
        self.live().any(|pod| pod.template != self.current)
    }

    /// Returns `maxSurge` and `maxUnavailable` as numbers of pods. `maxSurge` is rounded up, and `maxUnavailable` down.
    pub fn limits(&self) -> (u32, u32) {
        match self.shape {
            Shape::Deployment { max_surge, max_unavailable } => {
                match ((max_surge * self.replicas).div_ceil(100), max_unavailable * self.replicas / 100) {
                    (0, 0) => (0, 1),
                    limits => limits,
                }
            }
            Shape::Recreate => (0, self.replicas),
            Shape::DaemonSet { surges: true } => (1, 0),
            Shape::StatefulSet { .. } | Shape::DaemonSet { surges: false } => (0, 1),
        }
    }

    /// Sets the pod template's annotation. A template that has been used before reuses its ReplicaSet.
    pub fn annotate(&mut self, annotation: Option<String>) {
        let index = self.templates.iter().position(|template| template.annotation == annotation).unwrap_or_else(|| {
            self.templates.push(Template { annotation, ..Template::default() });
            self.templates.len() - 1
        });
        if index != self.current {
            (self.previous, self.current) = (self.current, index);
        }
        self.generation += 1;
    }

    /// Simulates `kubectl rollout undo`.
    pub fn undo(&mut self) {
        self.annotate(self.templates[self.previous].annotation.clone());
    }

    /// Changes the number of replicas. A Deployment's ReplicaSets are scaled in proportion.
    pub fn scale(&mut self, replicas: u32) {
        let before = std::mem::replace(&mut self.replicas, replicas);
        self.templates.iter_mut().for_each(|it| it.size = (it.size * replicas).div_ceil(before.max(1)));
        self.generation += 1;
    }

    /// Removes a pod for a rollout.
    pub fn take(&mut self, uid: u32, now: u64) {
        let was_healthy = self.pods.iter().any(|pod| pod.uid == uid && pod.is_healthy());
        self.remove(uid, now);
        self.taken += u32::from(was_healthy && self.healthy() + self.dead_slots < self.replicas);
    }

    fn remove(&mut self, uid: u32, now: u64) {
        let pod = self.pods.iter_mut().find(|pod| pod.uid == uid).unwrap();
        let is_running = pod.starts_at.is_none();
        pod.gone_at.get_or_insert(now + if is_running { self.grace } else { 1 });
    }

    fn create(&mut self, template: usize, slot: u32, Context { now, down_nodes, .. }: Context) {
        if self.sickness == Some(Sickness::Quota) && self.live().count() as u32 >= self.replicas {
            return;
        }
        self.pods_made += 1;
        let node = match self.shape {
            Shape::DaemonSet { .. } => slot,
            _ => (self.pods_made % 4..).find(|node| !down_nodes.contains(node)).unwrap(),
        };
        let uid = self.pods_made;
        let (created, starts_at) = (now, Some(now + 1));
        self.pods.push(SimPod {
            uid,
            template,
            slot,
            node,
            created,
            starts_at,
            ready_changed: now,
            ..SimPod::default()
        });
    }

    /// Simulates one second of kubelet, the driver and the workload's controller.
    pub fn tick(&mut self, context: Context) {
        let Context { now, secrets, down_nodes, is_kubelet_late } = context;
        self.pods.retain(|pod| pod.gone_at.is_none_or(|time| time > now) || down_nodes.contains(&pod.node));
        for pod in &mut self.pods {
            if down_nodes.contains(&pod.node) {
                pod.set_ready(false, now);
                pod.ready_at = pod.fault.is_none().then_some(now + 2).filter(|_| pod.starts_at.is_none());
                // A pod's default toleration of a lost node lasts five minutes.
                if !matches!(self.shape, Shape::DaemonSet { .. }) && pod.ready_changed + 300 <= now {
                    pod.gone_at.get_or_insert(now);
                }
                continue;
            }
            let is_unschedulable = self.sickness == Some(Sickness::Unschedulable) && pod.started.is_none();
            if pod.is_live() && pod.starts_at.is_some_and(|time| time <= now) && !is_unschedulable {
                if pod.values.is_empty() || !self.is_pinned {
                    pod.values = self.uses.iter().map(|name| (*name, secrets[name].0.clone())).collect();
                }
                let own = if let Some(Sickness::Program(fault)) = self.sickness { Some(fault) } else { None };
                let fault = own.or(pod.values.values().find_map(|value| value.fault_in(&self.name)));
                let can_be_killed = |fault| fault != Fault::FailsLiveness || self.has_liveness_probe;
                pod.start(fault.map(|it| if can_be_killed(it) { it } else { Fault::CrashesLate }), self.startup, now);
            }
            if !is_kubelet_late {
                pod.run(now);
            }
            pod.judge(secrets);
        }
        self.templates[self.current].min_ready = self.min_ready_seconds;
        match self.shape {
            Shape::Deployment { .. } | Shape::Recreate => self.run_deployment(context),
            Shape::StatefulSet { is_ordered } => self.run_stateful_set(is_ordered, context),
            Shape::DaemonSet { surges } => self.run_daemon_set(surges, context),
        }
    }

    fn run_deployment(&mut self, context: Context) {
        let before = Vec::from_iter(self.templates.iter().map(|template| template.size));
        if self.shape == Shape::Recreate && !self.is_paused {
            self.templates.iter_mut().for_each(|template| template.size = 0);
            let has_old_pod = self.pods.iter().any(|pod| pod.template != self.current);
            self.templates[self.current].size =
                if has_old_pod { before[self.current].min(self.replicas) } else { self.replicas };
        } else if !self.is_paused {
            self.roll_deployment(context.now);
        }
        for (template, size_before) in before.into_iter().enumerate() {
            let size = self.templates[template].size as usize;
            let mut pods = Vec::from_iter(self.live().filter(|pod| pod.template == template).cloned());
            // A ReplicaSet keeps the pods that have been ready for longest.
            pods.sort_by_key(|pod| (!pod.is_ready, pod.started.is_none(), pod.ready_changed));
            for pod in pods.iter().skip(size) {
                if size < size_before as usize {
                    self.take(pod.uid, context.now)
                } else {
                    self.remove(pod.uid, context.now)
                }
            }
            (pods.len()..size).for_each(|_| self.create(template, 0, context));
        }
    }

    /// Rolls a Deployment with the arithmetic of Kubernetes' `reconcileNewReplicaSet` and `reconcileOldReplicaSets`.
    fn roll_deployment(&mut self, now: u64) {
        let ((max_surge, max_unavailable), current) = (self.limits(), self.current);
        let available_in = |(index, template): (usize, &Template)| {
            let count =
                self.live().filter(|pod| pod.template == index && pod.is_available(template.min_ready, now)).count();
            template.size.min(count as u32)
        };
        let available = Vec::from_iter(self.templates.iter().enumerate().map(available_in));
        let total = |templates: &[Template]| templates.iter().map(|template| template.size).sum::<u32>();
        let room = (self.replicas + max_surge).saturating_sub(total(&self.templates));
        self.templates[current].size = (self.templates[current].size + room).min(self.replicas);

        let min_available = self.replicas.saturating_sub(max_unavailable);
        let new_unavailable = self.templates[current].size.saturating_sub(available[current]);
        let mut unhealthy_budget = total(&self.templates).saturating_sub(min_available + new_unavailable);
        if unhealthy_budget == 0 {
            return;
        }
        let mut surplus = available.iter().sum::<u32>().saturating_sub(min_available);
        for (index, template) in self.templates.iter_mut().enumerate().filter(|(index, _)| *index != current) {
            let unhealthy = (template.size - available[index]).min(unhealthy_budget);
            let healthy = (template.size - unhealthy).min(surplus);
            template.size -= unhealthy + healthy;
            (unhealthy_budget, surplus) = (unhealthy_budget - unhealthy, surplus - healthy);
        }
    }

    fn run_stateful_set(&mut self, is_ordered: bool, context: Context) {
        let (now, min_ready) = (context.now, self.min_ready_seconds);
        for uid in Vec::from_iter(self.live().filter(|pod| pod.slot >= self.replicas).map(|pod| pod.uid)) {
            self.remove(uid, now);
        }
        for slot in 0..self.replicas {
            let pod = self.pods.iter().find(|pod| pod.slot == slot);
            let is_available = pod.is_some_and(|pod| pod.is_available(min_ready, now));
            if pod.is_none() {
                self.create(self.current, slot, context);
            }
            if is_ordered && !is_available {
                return;
            }
        }
        for slot in (0..self.replicas).rev() {
            let pod = self.live().find(|pod| pod.slot == slot).cloned();
            match pod {
                Some(pod) if pod.template != self.current => return self.take(pod.uid, now),
                Some(pod) if pod.is_available(min_ready, now) => {}
                _ => return,
            }
        }
    }

    fn run_daemon_set(&mut self, surges: bool, context: Context) {
        let (now, min_ready, current) = (context.now, self.min_ready_seconds, self.current);
        for uid in Vec::from_iter(self.live().filter(|pod| pod.slot >= self.replicas).map(|pod| pod.uid)) {
            self.remove(uid, now);
        }
        self.dead_slots = context.down_nodes.range(..self.replicas).count() as u32;
        let (mut busy, mut candidates) = (0, Vec::new());
        for node in 0..self.replicas {
            let on_node = Vec::from_iter(self.live().filter(|pod| pod.slot == node).cloned());
            let (new, old): (Vec<_>, Vec<_>) = on_node.iter().partition(|pod| pod.template == current);
            let is_up = !context.down_nodes.contains(&node);
            old.iter().skip(1).for_each(|pod| self.take(pod.uid, now));
            match (old.first(), new.first()) {
                (None, None) => {
                    busy += u32::from(!surges);
                    if is_up && self.pods.iter().all(|pod| pod.slot != node) {
                        self.create(current, node, context);
                    }
                }
                (None, Some(new)) => busy += u32::from(!surges && !new.is_available(min_ready, now)),
                (Some(old), Some(new)) if !old.is_ready || new.is_available(min_ready, now) => self.take(old.uid, now),
                (Some(_), Some(_)) => busy += 1,
                (Some(old), None) if old.is_available(min_ready, now) => candidates.push((node, old.uid)),
                (Some(_), None) if surges && is_up => self.create(current, node, context),
                (Some(old), None) if !surges => {
                    busy += 1;
                    self.take(old.uid, now);
                }
                (Some(_), None) => {}
            }
        }
        match candidates.first().filter(|_| busy == 0) {
            Some((node, _)) if surges => self.create(current, *node, context),
            Some((_, uid)) => self.take(*uid, now),
            None => {}
        }
    }

    pub fn timers(&self) -> impl Iterator<Item = u64> {
        self.pods.iter().flat_map(|pod| {
            pod.timers(self.templates[pod.template].min_ready)
                .chain([pod.ready_changed + self.min_ready_seconds, pod.ready_changed + 300])
        })
    }

    pub fn observe(&self, Context { now, down_nodes, .. }: Context) -> Workload {
        let is_stateful_set = matches!(self.shape, Shape::StatefulSet { .. });
        let replicas = self.replicas - self.dead_slots;
        let available = self.live().filter(|pod| pod.is_available(self.min_ready_seconds, now)).count() as u32;
        let spec = Spec {
            generation: self.generation,
            replicas,
            max_unavailable: if self.is_by_eviction { 1 } else { self.limits().1 },
            replaces_unready_pods: !is_stateful_set && !self.is_by_eviction,
            min_ready: self.min_ready,
            progress_deadline: None,
            grace: Duration::from_secs(self.grace),
            liveness: Duration::from_secs(if self.has_liveness_probe { LIVENESS } else { 0 }),
            annotation: self.templates[self.current].annotation.clone(),
            obstacle: self.is_paused.then_some("it is paused"),
            is_updating: self.is_updating() && !self.is_by_eviction,
            is_rolled_out: !self.is_updating() && available >= replicas,
            cannot_create_pods: self.sickness == Some(Sickness::Quota),
            uses: self.uses.iter().map(|name| object(name)).collect(),
            after: self.after.clone(),
            is_by_eviction: self.is_by_eviction,
            is_managed: self.is_managed,
            pod_spec: self.image,
            ..Spec::default()
        };
        let pods = self.pods.iter().map(|pod| {
            let name = format!("{}-{}", self.name, if is_stateful_set { pod.slot } else { pod.uid });
            let mut pod =
                pod.observe(name, self.templates[pod.template].annotation.clone(), down_nodes.contains(&pod.node));
            pod.report.take_if(|_| !self.is_enabled || self.is_unreported);
            Arc::new(pod)
        });
        Workload { owner: self.owner(), spec: Some(Arc::new(spec)), pods: pods.collect(), is_enabled: self.is_enabled }
    }
}
