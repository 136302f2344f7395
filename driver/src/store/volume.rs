//! One volume's files, in either layout.

use std::io;
use std::sync::Arc;

use tokio::time::Instant;

use super::error::{During, Error, Result};
use super::links::DATA;
use super::live::Live;
use super::replaced::Replaced;
use super::{Store, files, mounts};
use crate::request::{Refresh, Target};
use crate::snapshot::{Meta, Snapshot};
use crate::source::{Digest, MountPoint};

/// The files at one target. Dropping this leaves the target mounted, and can block while a pool is unmounted.
pub struct Volume {
    store: Arc<Store>,
    target: Target,
    namespace: String,
    layout: Layout,
    state: State,
    /// The metadata of the snapshot that was the newest before `state`, and is on top until its swap is over.
    covering: Option<Arc<Meta>>,
}

enum Layout {
    Replaced(Replaced),
    Live(Option<Live>),
}

enum State {
    /// No one has looked yet at what an earlier run left at the target.
    Unexamined,
    Unmounted,
    /// Mounted, with files that could not be read. The next install replaces them, whatever they are.
    Unknown,
    Whole {
        fingerprint: Digest,
        meta: Arc<Meta>,
    },
}

/// What an install has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The snapshot is now the volume's newest.
    Installed,
    /// The volume has these files already.
    Unchanged,
    /// Work on an earlier snapshot is not over. Try again at the time that `tend` gives.
    Deferred,
}

impl Volume {
    /// Touches nothing yet. The first `install` or `tend` takes over whatever is mounted at `target`.
    pub fn new(store: Arc<Store>, target: Target, namespace: String, refresh: Refresh) -> Self {
        let layout = match refresh {
            Refresh::Live => Layout::Live(None),
            Refresh::OnRestart | Refresh::Never => Layout::Replaced(Replaced::default()),
        };
        Self { store, target, namespace, layout, state: State::Unexamined, covering: None }
    }

    /// Whether the last `install` or `tend` found the target mounted, or mounted it.
    pub fn is_mounted(&self) -> bool {
        matches!(self.state, State::Unknown | State::Whole { .. })
    }

    /// The metadata of the mounted snapshot.
    pub fn meta(&self) -> Option<&Arc<Meta>> {
        match (&self.state, &self.layout) {
            (_, Layout::Replaced(replaced)) if !replaced.is_ready() => self.covering.as_ref(),
            (State::Whole { meta, .. }, _) => Some(meta),
            _ => None,
        }
    }

    /// Makes `snapshot` the volume's newest. Volumes with the same `pool` share their files. `tend` must follow.
    pub fn install(&mut self, snapshot: Snapshot, pool: Digest) -> Result<Outcome> {
        self.install_with(snapshot, pool, &[])
    }

    /// The same, for a snapshot in which `mount_points` must outlast later ones.
    pub(crate) fn install_with(
        &mut self,
        snapshot: Snapshot,
        pool: Digest,
        mount_points: &[MountPoint],
    ) -> Result<Outcome> {
        self.examine()?;
        let previous = self.meta().cloned();
        let fingerprint = snapshot.tree.fingerprint();
        if matches!(self.state, State::Whole { fingerprint: mounted, .. } if mounted == fingerprint) {
            return Ok(Outcome::Unchanged);
        }
        let Self { store, target, namespace, .. } = self;
        match &mut self.layout {
            Layout::Replaced(replaced) if replaced.is_ready() => {
                replaced.install(store, target, namespace, &snapshot, pool)?;
            }
            Layout::Live(Some(live)) if live.is_ready() => match live.install(store, namespace, &snapshot) {
                // The volume's own replaced generations are about to make room.
                Err(Error::Limit(_)) if live.has_replaced() => return Ok(Outcome::Deferred),
                installed => installed?,
            },
            Layout::Live(live @ None) => *live = Some(Live::create(store, target, namespace, &snapshot, mount_points)?),
            Layout::Replaced(_) | Layout::Live(_) => return Ok(Outcome::Deferred),
        }
        self.covering = previous;
        self.state = State::Whole { fingerprint, meta: Arc::new(snapshot.meta) };
        Ok(Outcome::Installed)
    }

    /// Does what an install or an earlier run left to do. Gives the time at which there will be more.
    pub fn tend(&mut self) -> Result<Option<Instant>> {
        self.examine()?;
        match &mut self.layout {
            Layout::Replaced(replaced) => replaced.tend(&self.target),
            Layout::Live(Some(live)) => live.tend(&self.target),
            Layout::Live(None) => Ok(None),
        }
    }

    fn examine(&mut self) -> Result<()> {
        if !matches!(self.state, State::Unexamined) {
            return Ok(());
        }
        let Self { store, target, namespace, .. } = self;
        if !mounts::is_mounted(target.path()).during("examine the target")? {
            self.state = State::Unmounted;
            return Ok(());
        }
        match &mut self.layout {
            Layout::Live(live) => *live = Some(Live::reopen(store, target, namespace)?),
            Layout::Replaced(replaced) => *replaced = Replaced::reopen(store, target, namespace)?,
        }
        let root = self.root();
        let meta = files::read_meta(&root).map(Arc::new);
        self.state = match (files::read_tree(&root), meta, &mut self.layout) {
            // What lies beneath the old snapshot cannot be seen.
            (_, meta, Layout::Replaced(replaced)) if !replaced.is_ready() => {
                self.covering = meta;
                State::Unknown
            }
            (Ok(tree), Some(meta), layout) => {
                if let Layout::Live(Some(live)) = layout {
                    live.count(&tree);
                }
                State::Whole { fingerprint: tree.fingerprint(), meta }
            }
            (Err(error), ..) if error.kind() == io::ErrorKind::WouldBlock => {
                tracing::info!("a container has a lease on a file, so the mounted snapshot is not compared");
                State::Unknown
            }
            _ => {
                tracing::warn!("the mounted snapshot is damaged");
                State::Unknown
            }
        };
        Ok(())
    }

    /// The top of the mounted snapshot.
    fn root(&self) -> std::path::PathBuf {
        match self.layout {
            Layout::Live(_) => self.target.path().join(DATA),
            Layout::Replaced(_) => self.target.path().to_owned(),
        }
    }

    /// A file of the mounted snapshot, if it can be read without waiting.
    pub(crate) fn read(&self, path: &str) -> Option<Vec<u8>> {
        files::read(&self.root().join(path)).ok()
    }

    /// Unmounts the volume and deletes its files, once its pod has ended.
    pub fn remove(mut self) -> Result<()> {
        self.store.remove(&self.target)?;
        if let Layout::Replaced(replaced) = &mut self.layout {
            replaced.discard();
        }
        Ok(())
    }
}
