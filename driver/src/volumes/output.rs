//! A volume's files, as its worker handles them. Rendering and every file call run off the async threads.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::blocked::Blocked;
use super::context::{Context, blocking};
use super::inputs::Gathered;
use super::storage::Files;
use crate::budget::{Charge, Holder};
use crate::limits::{Exceeded, Limits};
use crate::request::{PodIdentity, Spec, Target};
use crate::snapshot::{self, Meta, Sources};
use crate::store::{self, Outcome};

/// What a spec may hold in memory before it counts against the namespace.
const ORDINARY_SPEC: u64 = 4096;

/// What a publish asked for.
pub struct Plan {
    pub target: Target,
    pub pod: PodIdentity,
    pub spec: Arc<Spec>,
    pub fs_group: Option<u32>,
}

/// End this with `close` or `remove`: dropping the files unmounts their pool, which blocks.
pub struct Output {
    context: Arc<Context>,
    pub plan: Arc<Plan>,
    /// Only the one piece of work that the worker awaits ever locks this.
    files: Arc<Mutex<Box<dyn Files>>>,
    /// Of the mounted snapshot.
    pub meta: Option<Arc<Meta>>,
    /// Whether that is the volume's first, so that no container can have started on an earlier one.
    pub is_first_snapshot: bool,
    /// When the files next need tending.
    pub tend_at: Option<Instant>,
    _charge: Charge,
}

impl Output {
    /// YAML aliases can make a spec hundreds of times as large as its attributes, and one pod can have many volumes.
    /// So the spec counts against the namespace, though never to refuse a volume that is `mounted` already.
    pub fn new(context: Arc<Context>, plan: Plan, mounted: bool) -> Result<Box<Self>, Exceeded> {
        let mut charge = context.budget.charge(&plan.pod.namespace, Holder::Cache);
        match plan.spec.held_bytes().saturating_sub(ORDINARY_SPEC) {
            bytes if mounted || bytes == 0 => charge.set(bytes),
            bytes => charge.grow(bytes)?,
        }
        let files = context.storage.clone().files(plan.target.clone(), plan.pod.namespace.clone(), plan.spec.refresh);
        Ok(Box::new(Self {
            context,
            plan: Arc::new(plan),
            files: Arc::new(Mutex::new(files)),
            meta: None,
            is_first_snapshot: false,
            tend_at: None,
            _charge: charge,
        }))
    }

    /// Renders and installs a snapshot. The second result is that of the tending that must follow an install.
    pub async fn refresh(&mut self, gathered: Gathered) -> (Result<Outcome, Blocked>, Result<(), Blocked>) {
        let plan = self.plan.clone();
        let limits = self.context.policy.limits;
        self.then_tend(move |files| {
            // Tending first can free memory for the install. An error here recurs in the tending after the install,
            // and is reported from there.
            drop(files.tend());
            install(files, &plan, &gathered, &limits)
        })
        .await
    }

    /// Finishes a swap, and deletes the files whose time is up.
    pub async fn tend(&mut self) -> Result<(), Blocked> {
        self.then_tend(|_| ()).await.1
    }

    async fn then_tend<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut dyn Files) -> T + Send + 'static,
    ) -> (T, Result<(), Blocked>) {
        let files = self.files.clone();
        let (result, tended, meta) = blocking(move || {
            let mut files = files.lock();
            (work(&mut **files), files.tend(), files.meta())
        })
        .await;
        self.meta = meta;
        self.tend_at = *tended.as_ref().unwrap_or(&None);
        (result, tended.map(drop).map_err(Blocked::from))
    }

    /// Lets go of the files. What is mounted stays.
    pub async fn close(self) {
        blocking(move || drop(self.files)).await;
    }

    /// Unmounts the volume, and deletes its files.
    pub async fn remove(self) -> Result<(), store::Error> {
        let files = Arc::into_inner(self.files).expect("the worker awaits all work on the files").into_inner();
        blocking(move || files.remove()).await
    }
}

fn install(files: &mut dyn Files, plan: &Plan, gathered: &Gathered, limits: &Limits) -> Result<Outcome, Blocked> {
    let sources = Sources {
        pod: &gathered.pod.source,
        node: gathered.node.as_deref(),
        chain: gathered.chain.as_deref(),
        objects: &gathered.objects,
        run_as_user: gathered.pod.run_as_user(plan.target.volume()),
        fs_group: plan.fs_group,
    };
    let snapshot = snapshot::render(&plan.spec, &sources, limits, jiff::Timestamp::now());
    let snapshot = snapshot.map_err(|problem| Blocked::unrendered(problem, sources.chain))?;
    Ok(files.install(snapshot, gathered.pool())?)
}
