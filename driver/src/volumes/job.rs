//! Renders gathered sources and installs the result. Everything here blocks.

use std::sync::Arc;

use tokio::time::Instant;

use super::blocked::Blocked;
use super::sources::Gathered;
use crate::budget::{Budget, Charge, Holder};
use crate::limits::{Exceeded, Limits};
use crate::request::{Publish, Spec};
use crate::snapshot::{self, Sources};
use crate::store::{self, Outcome};

/// What a publish asked for, and the files that answer it.
pub struct Job {
    pub volume: String,
    pub spec: Arc<Spec>,
    pub fs_group: Option<u32>,
    pub files: store::Volume,
    pub _charge: Charge,
}

/// YAML aliases can make a spec hundreds of times as large as its attributes, and one pod can have many volumes. So
/// what it holds beyond the ordinary counts against the namespace, though never to refuse a volume that is mounted.
pub fn charge_for(budget: &Arc<Budget>, publish: &Publish, mounted: bool) -> Result<Charge, Exceeded> {
    const ORDINARY: u64 = 4096;
    let mut charge = budget.charge(&publish.pod.namespace, Holder::Cache);
    match publish.spec.held_bytes().saturating_sub(ORDINARY) {
        bytes if mounted || bytes == 0 => charge.set(bytes),
        bytes => charge.grow(bytes)?,
    }
    Ok(charge)
}

/// When the files next need tending.
pub type Tended = Result<Option<Instant>, store::Error>;

impl Job {
    pub fn refresh(&mut self, gathered: &Gathered, limits: &Limits) -> (Result<Outcome, Blocked>, Tended) {
        // This can make room for the install. If it fails, so does the second, which reports it.
        drop(self.files.tend());
        (self.install(gathered, limits), self.files.tend())
    }

    fn install(&mut self, gathered: &Gathered, limits: &Limits) -> Result<Outcome, Blocked> {
        let sources = Sources {
            pod: &gathered.pod.source,
            node: gathered.node.as_deref(),
            chain: gathered.chain.as_deref(),
            objects: &gathered.objects,
            run_as_user: gathered.pod.run_as_user(&self.volume),
            fs_group: self.fs_group,
        };
        let snapshot = snapshot::render(&self.spec, &sources, limits, jiff::Timestamp::now())?;
        Ok(self.files.install(snapshot, gathered.pool())?)
    }
}
