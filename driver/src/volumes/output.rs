//! The worker's handle to a volume's files. Rendering and all file operations run on blocking threads.

use std::sync::Arc;

use downward_csi_model::limits::{Exceeded, Limits};
use downward_csi_model::render::{self, Meta, Warning};
use downward_csi_model::source::{Chain, Digest, ObjectName, Version, is_earlier};
use downward_csi_model::spec::Refresh;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::absence::Absences;
use super::blocked::Blocked;
use super::inputs::{Gathered, SUBSCRIPTION_OVERHEAD};
use super::plan::Plan;
use super::rendering::{Batch, Batches, Rendering};
use super::signals;
use crate::budget::{Charge, Holder};
use crate::context::Context;
use crate::store::{self, Files, Outcome, VARIABLES_COST};

/// The approximate memory that the driver uses for a volume's tasks and its cached pod. The spec is counted separately.
const VOLUME_OVERHEAD: u64 = 24 << 10;

/// The files of one volume, and the state of its mounted snapshot. Call `close` or `remove` instead of dropping this,
/// because dropping the files unmounts their pool, which blocks.
pub struct Output {
    context: Arc<Context>,
    pub plan: Arc<Plan>,
    /// The lock is never contended: only the blocking job that the worker is awaiting takes it.
    files: Arc<Mutex<Box<dyn Files>>>,
    /// The metadata of the mounted snapshot.
    pub meta: Option<Arc<Meta>>,
    /// True if the mounted snapshot is the volume's first, so no container can have started on an earlier one.
    pub is_first_snapshot: bool,
    /// The immutable objects that the mounted snapshot keeps.
    pub kept: Vec<ObjectName>,
    absences: Absences,
    /// When the files next need a cleanup.
    pub cleanup_at: Option<Instant>,
    /// True if the pod's last Event is a warning from an earlier run of the driver. `None` until the files have been
    /// examined.
    warned_earlier: Option<bool>,
    /// The version and the data digest of each object in the last installed snapshot.
    installed: Vec<(Version, Digest)>,
    /// Whether a snapshot is mounted, by this run of the driver or an earlier one.
    is_mounted: bool,
    /// The files that the last snapshot left out because a `subPath` mount has a directory at their path.
    hidden: Vec<String>,
    /// The last snapshot's warnings, which have already been reported on the pod.
    warnings: Vec<Warning>,
    /// The task that sends reload signals to containers. It starts when a `live` volume is mounted.
    signals: Option<AbortOnDropHandle<()>>,
    _charge: Charge,
}

/// The result of a refresh.
pub struct Refreshed {
    pub installed: Result<Outcome, Blocked>,
    /// The result of the cleanup that must follow an install.
    pub cleaned_up: Result<(), Blocked>,
    /// Whether the new snapshot is of an earlier state of the cluster than the last, as after a restore of etcd.
    pub went_back: bool,
    /// A file that this snapshot is the first to leave out, because a container has a directory mounted at its path.
    pub newly_hidden: Option<String>,
    /// The warnings that the last snapshot did not have.
    pub new_warnings: Vec<Warning>,
}

/// A snapshot that has been passed to the store for installation.
struct Offered {
    outcome: Outcome,
    meta: Meta,
    hidden: Vec<String>,
    warnings: Vec<Warning>,
}

impl Output {
    /// Charges the volume to its namespace's memory budget. A volume that is already `mounted` is charged but never
    /// refused. The charge includes the spec, which YAML aliases can make hundreds of times as large as the attributes.
    pub fn new(context: Arc<Context>, plan: Plan, mounted: bool) -> Result<Box<Self>, Exceeded> {
        let mut charge = context.budget.charge(&plan.pod.namespace, Holder::Cache);
        let subscriptions = plan.spec.objects().len() as u64 * SUBSCRIPTION_OVERHEAD;
        let variables = plan.spec.env_volume().map_or(0, |_| VARIABLES_COST);
        let bytes = VOLUME_OVERHEAD + subscriptions + variables + plan.spec.held_bytes();
        if mounted {
            charge.set(bytes)
        } else {
            charge.grow(bytes)?
        }
        let files = context.storage.clone().files(plan.target.clone(), plan.pod.namespace.clone(), plan.spec.refresh);
        Ok(Box::new(Self {
            context,
            plan: Arc::new(plan),
            files: Arc::new(Mutex::new(files)),
            meta: None,
            is_first_snapshot: false,
            kept: Vec::new(),
            absences: Absences::default(),
            cleanup_at: None,
            warned_earlier: None,
            installed: Vec::new(),
            is_mounted: mounted,
            hidden: Vec::new(),
            warnings: Vec::new(),
            signals: None,
            _charge: charge,
        }))
    }

    /// If an optional object has just disappeared and may be recreated, returns the time until which to keep the
    /// mounted snapshot.
    pub async fn awaits_return(&mut self, gathered: &Gathered) -> Option<Instant> {
        let until = self.absences.awaited_until(self.meta.as_deref(), &gathered.objects)?;
        // Do not wait if a required object is missing too. That blocks the volume, and is reported immediately.
        let (plan, gathered, limits) = (self.plan.clone(), gathered.clone(), self.context.policy.limits);
        let render = move || Rendering::obstacle(&plan, &gathered, &limits).is_none();
        self.context.threads.run(&self.plan.pod.namespace, render).await.then_some(until)
    }

    /// Renders and installs a snapshot.
    pub async fn refresh(&mut self, gathered: Gathered, batches: &Batches) -> Refreshed {
        self.kept.clone_from(&gathered.kept);
        let plan = self.plan.clone();
        let limits = self.context.policy.limits;
        let before = self.meta.clone();
        let is_mounted = self.is_mounted;
        let can_be_kept = plan.spec.refresh != Refresh::Live || gathered.pod.keeps_part_of(plan.target.volume());
        let objects = gathered.objects.values().map(|cached| (cached.object.version.clone(), cached.digest)).collect();
        let batch = batches.join(&gathered.objects);
        let write =
            move |files: &mut dyn Files| render_and_install(&plan, &gathered, files, is_mounted, &batch, &limits);
        let (installed, cleaned_up) = self.then_clean_up(write).await;
        let went_back = match &installed {
            Ok(Offered { outcome: Outcome::Installed, meta, .. }) => {
                let earlier = std::mem::replace(&mut self.installed, objects);
                let is_rewritten = |(version, data): &(Version, Digest)| {
                    earlier.iter().any(|(old_version, old_data)| old_version == version && old_data != data)
                };
                self.installed.iter().any(is_rewritten) || before.is_some_and(|before| has_older_source(meta, &before))
            }
            Ok(Offered { outcome: Outcome::Unchanged, .. }) => {
                self.installed = objects;
                false
            }
            Ok(Offered { outcome: Outcome::Deferred, .. }) | Err(_) => false,
        };
        let (mut newly_hidden, mut new_warnings) = (None, Vec::new());
        let installed = installed.map(|Offered { outcome, hidden, warnings, .. }| {
            if is_mounted && can_be_kept && outcome == Outcome::Installed {
                self.context.snapshot_replaced.notify_one();
            }
            self.is_mounted |= outcome != Outcome::Deferred;
            newly_hidden = hidden.iter().find(|path| !self.hidden.contains(path)).cloned();
            self.hidden = hidden;
            new_warnings.extend(warnings.iter().filter(|warning| !self.warnings.contains(warning)).cloned());
            self.warnings = warnings;
            outcome
        });
        Refreshed { installed, cleaned_up, went_back, newly_hidden, new_warnings }
    }

    /// Returns the owner chain that is stored in the mounted files, if they contain one.
    pub async fn mounted_chain(&mut self) -> Option<Chain> {
        let spec = Some(self.plan.spec.clone()).filter(|spec| spec.needs_chain())?;
        self.then_clean_up(move |files| render::read_chain(&spec, |path| files.read(path))).await.0
    }

    pub async fn mounted_meta(&mut self) -> Option<Arc<Meta>> {
        // The worker cleans up again at once, and reports any error from there.
        drop(self.clean_up().await);
        self.meta.clone()
    }

    /// Returns true, at most once, if the last Event that an earlier run of the driver posted on the pod was a warning.
    pub fn take_earlier_warning(&mut self) -> bool {
        self.warned_earlier.as_mut().is_some_and(std::mem::take)
    }

    /// Finishes any pending swap, and deletes the files that have expired.
    pub async fn clean_up(&mut self) -> Result<(), Blocked> {
        self.then_clean_up(|_| ()).await.1
    }

    async fn then_clean_up<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut dyn Files) -> T + Send + 'static,
    ) -> (T, Result<(), Blocked>) {
        let files = self.files.clone();
        let unasked = self.warned_earlier.is_none().then(|| (self.context.storage.clone(), self.plan.clone()));
        let lacks_signals = self.signals.is_none();
        let work = move || {
            let mut files = files.lock();
            let warned = unasked.map(|(storage, plan)| storage.was_warned(&plan.target));
            (
                work(&mut **files),
                files.clean_up(),
                files.meta(),
                warned,
                lacks_signals.then(|| files.generations()).flatten(),
            )
        };
        let (result, cleaned_up, meta, warned, generations) =
            self.context.threads.run_as(self.is_mounted, &self.plan.pod.namespace, work).await;
        self.warned_earlier = self.warned_earlier.or(warned);
        if let Some(generations) = generations.filter(|_| meta.is_some()) {
            let Plan { pod, target, .. } = &*self.plan;
            self.signals = Some(signals::spawn(self.context.clone(), pod.clone(), target.clone(), generations));
        }
        self.meta = meta;
        self.cleanup_at = *cleaned_up.as_ref().unwrap_or(&None);
        (result, cleaned_up.map(drop).map_err(Blocked::from))
    }

    /// Releases the files without unmounting the volume.
    pub async fn close(self) {
        let files = self.files;
        self.context.threads.run(&self.plan.pod.namespace, move || drop(files)).await;
    }

    /// Unmounts the volume, and deletes its files.
    pub async fn remove(self) -> Result<(), store::Error> {
        let files = Arc::into_inner(self.files).expect("the worker awaits all work on the files").into_inner();
        self.context.threads.run(&self.plan.pod.namespace, move || files.remove()).await
    }
}

/// Renders a snapshot and passes it to the store. This function blocks.
fn render_and_install(
    plan: &Plan,
    gathered: &Gathered,
    files: &mut dyn Files,
    is_mounted: bool,
    batch: &Batch,
    limits: &Limits,
) -> Result<Offered, Blocked> {
    // Cleaning up first can free memory for the install. An error here recurs in the cleanup after the install, and is
    // reported from there.
    drop(files.clean_up());
    let Rendering { contents, placement } = Rendering::new(plan, gathered, is_mounted.then_some(files), batch, limits)?;
    let outcome = files.install(&contents.snapshot, &placement, gathered.order)?;
    let (meta, hidden, warnings) = (contents.snapshot.meta.clone(), contents.hidden.clone(), contents.warnings.clone());
    Ok(Offered { outcome, meta, hidden, warnings })
}

fn has_older_source(new: &Meta, old: &Meta) -> bool {
    new.sources.iter().any(|new| {
        let old = old.sources.iter().find(|old| old.kind == new.kind && old.name == new.name);
        old.is_some_and(|old| is_earlier(&new.resource_version, &old.resource_version))
    })
}
