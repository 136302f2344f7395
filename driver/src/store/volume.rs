//! Manages one volume's files, in either the `live` layout or the layout of `onRestart` and `never`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::render::{Meta, Snapshot};
use downward_csi_model::spec::Refresh;
use tokio::time::Instant;

use super::error::{During, Result};
use super::live::{Live, SharedLive};
use super::placement::Placement;
use super::records::{PendingLastRead, key_digests, marks, meta, variables};
use super::replaced::Replaced;
use super::shared::Store;
use super::storage::{Files, Generations, Outcome};
use super::system::{DATA, MountedSnapshot, files, mounts};

pub struct Volume {
    store: Arc<Store>,
    target: Target,
    namespace: String,
    layout: Layout,
    state: State,
    /// The metadata of the previous snapshot, which stays mounted on top of the one in `state` until the swap finishes.
    previous_meta: Option<Arc<Meta>>,
    pending_last_read: Option<Box<PendingLastRead>>,
    is_private: bool,
}

enum Layout {
    Replaced(Replaced),
    /// A `live` volume, with its group. An unmounted volume has a group only while it waits for room in that group's
    /// tmpfs.
    Live(Option<SharedLive>),
}

enum State {
    /// The driver has not yet checked what an earlier run left at the target.
    Unexamined,
    Unmounted,
    /// The target is mounted. The snapshot is `None` if its files could not be read, and the next install then always
    /// replaces them.
    Mounted(Option<MountedSnapshot>),
}

impl Files for Volume {
    /// Installs a snapshot in five steps:
    ///
    /// 1. Take over whatever an earlier run left at the target.
    /// 2. Stage the new variables, if the volume has any, under a file name that kubelet does not read.
    /// 3. For the first snapshot, move the variables into place now. Once the target is mounted, containers can start
    ///    even if the driver dies.
    /// 4. Write the files and make them current: `Replaced::install` for `onRestart` and `never`, and `Live::write` for
    ///    `live`.
    /// 5. For a later snapshot, move the variables into place last. Writing the files is more likely to fail, and a
    ///    blocked volume must keep both its old files and its old variables.
    fn install(&mut self, snapshot: &Snapshot, placement: &Placement, order: u64) -> Result<Outcome> {
        // 1.
        self.examine()?;
        let is_first = !self.is_mounted();
        if is_first {
            self.is_private = placement.is_private;
            marks::set_private(&self.target, self.is_private);
        }
        // 2.
        let mut staged = None;
        if let Some(wanted) = &placement.variables {
            staged =
                variables::prepare(&self.target, wanted, &placement.key_digests, is_first)?.zip(Some(&wanted.volume));
        }
        // 3.
        if let Some((change, empty_dir)) = staged.take_if(|_| is_first) {
            change.commit(empty_dir)?;
        }
        // 4.
        let outcome = self.place_files(snapshot, placement, order, staged.is_some())?;
        // 5.
        if let Some((change, empty_dir)) = staged.filter(|_| outcome == Outcome::Installed) {
            self.pending_last_read = change.commit(empty_dir)?.map(Box::new);
        }
        Ok(outcome)
    }

    fn clean_up(&mut self) -> Result<Option<Instant>> {
        self.examine()?;
        let settled = self.pending_last_read.take_if(|pending_last_read| pending_last_read.due <= Instant::now());
        if let Some(Err(error)) = settled.map(|pending_last_read| pending_last_read.record()) {
            tracing::debug!(%error, "cannot record when the old variables were last read, so holders may be unknown");
        }
        let next = self.clean_up_files()?;
        Ok(next.into_iter().chain(self.pending_last_read.as_ref().map(|pending_last_read| pending_last_read.due)).min())
    }

    fn meta(&self) -> Option<Arc<Meta>> {
        match &self.layout {
            Layout::Replaced(replaced) if !replaced.is_ready() => self.previous_meta.clone(),
            _ => self.mounted_snapshot().map(|whole| whole.meta.clone()),
        }
    }

    fn generations(&self) -> Option<Generations> {
        let Layout::Live(Some(group)) = &self.layout else { return None };
        let live = group.lock();
        self.is_mounted().then(|| Generations { device: live.device, visible: live.visible.subscribe() })
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        files::read(&self.path(path)).ok()
    }

    fn is_directory(&self, path: &str) -> bool {
        self.path(path).is_dir()
    }

    fn is_private(&self) -> bool {
        self.is_private
    }

    fn remove(mut self: Box<Self>) -> Result<()> {
        self.store.unmount(&self.target)?;
        if let Layout::Replaced(replaced) = &mut self.layout {
            replaced.discard();
        }
        Ok(())
    }
}

impl Volume {
    pub fn new(store: Arc<Store>, target: Target, namespace: String, refresh: Refresh) -> Self {
        let layout = match refresh {
            Refresh::Live => Layout::Live(None),
            Refresh::OnRestart | Refresh::Never => Layout::Replaced(Replaced::default()),
        };
        Self {
            store,
            target,
            namespace,
            layout,
            state: State::Unexamined,
            previous_meta: None,
            pending_last_read: None,
            is_private: false,
        }
    }

    /// True when the last `install` or `clean_up` mounted the target, or found it mounted.
    fn is_mounted(&self) -> bool {
        matches!(self.state, State::Mounted(_))
    }

    fn mounted_snapshot(&self) -> Option<&MountedSnapshot> {
        if let State::Mounted(whole) = &self.state { whole.as_ref() } else { None }
    }

    /// Writes the snapshot's files, unless the volume already has them. `is_new` forces a new snapshot even when the
    /// files are unchanged, as when only the variables differ.
    fn place_files(&mut self, snapshot: &Snapshot, placement: &Placement, order: u64, is_new: bool) -> Result<Outcome> {
        let offered = MountedSnapshot { fingerprint: placement.fingerprint, meta: Arc::new(snapshot.meta.clone()) };
        let before = self.mounted_snapshot().cloned();
        let has = |whole: &MountedSnapshot| {
            !is_new && before.as_ref().is_some_and(|before| before.fingerprint == whole.fingerprint)
        };
        let after = match &mut self.layout {
            Layout::Replaced(replaced) if has(&offered) => {
                if replaced.is_ready()
                    && let Some(correction) = key_digests::correction(self.target.path(), &placement.key_digests)
                {
                    self.store.write_record(&self.target, |root| correction.write(root))?;
                }
                return Ok(Outcome::Unchanged);
            }
            Layout::Replaced(replaced) if replaced.is_ready() => {
                replaced.install(&self.store, &self.target, &self.namespace, snapshot, placement)?;
                Some(offered)
            }
            Layout::Replaced(_) => None,
            Layout::Live(_) => self.place_live(snapshot, offered, placement, order, is_new)?,
        };
        let Some(after) = after else { return Ok(Outcome::Deferred) };
        let outcome = if has(&after) { Outcome::Unchanged } else { Outcome::Installed };
        self.previous_meta = before.map(|before| before.meta);
        self.state = State::Mounted(Some(after));
        Ok(outcome)
    }

    /// Writes the snapshot to the volume's `live` group, and mounts the target if necessary. Returns the group's
    /// current snapshot, which another member may have written, or `None` if the install must be deferred.
    fn place_live(
        &mut self,
        snapshot: &Snapshot,
        offered: MountedSnapshot,
        placement: &Placement,
        order: u64,
        is_new: bool,
    ) -> Result<Option<MountedSnapshot>> {
        let store = self.store.clone();
        let key = placement.group;
        let group = match &self.layout {
            Layout::Live(Some(group)) if self.is_mounted() => group.clone(),
            _ => {
                let group = store.groups.join(key, || Live::on(store.workspace.tmpfs(&self.namespace)?))?;
                self.set_group(Some(group.clone()));
                group
            }
        };
        let live = &mut *group.lock();
        // Another member changed the group's key after the lookup. The next attempt will find a different group.
        if !self.is_mounted() && live.key != key {
            return Ok(None);
        }
        let is_late = live.whole.is_some() && order < live.order;
        if !is_late {
            if is_new || live.whole.as_ref().is_none_or(|whole| whole.fingerprint != offered.fingerprint) {
                if !live.install(&store.workspace.lifetimes, &self.namespace, snapshot, placement)? {
                    return Ok(None);
                }
                live.whole = Some(offered);
            } else {
                let current = live.tmpfs.path().join(DATA);
                key_digests::correction(&current, &placement.key_digests)
                    .inspect(|correction| correction.write(&current));
            }
            live.order = order;
            if let Some(key) = key {
                store.groups.rekey(&group, live, key);
            }
        }
        if !self.is_mounted() {
            // Finish the links first, so that the volume is complete before it appears at the target.
            let device = live.device;
            live.clean_up(|| store.groups.targets(device))?;
            let view = store.workspace.read_only_view(&live.tmpfs)?;
            // No container can have read anything older than this generation, so it needs no signal.
            live.visible.borrow().iter().for_each(|first| marks::set_signalled(&self.target, first));
            Store::bind_target(view.path(), &self.target)?;
            store.groups.add_target(device, &self.target);
        }
        Ok(live.whole.clone())
    }

    fn set_group(&mut self, group: Option<SharedLive>) {
        if let Layout::Live(own) = &mut self.layout
            && let Some(left) = std::mem::replace(own, group)
        {
            self.store.groups.leave(left);
        }
    }

    fn clean_up_files(&mut self) -> Result<Option<Instant>> {
        match &mut self.layout {
            Layout::Replaced(replaced) => replaced.clean_up(&self.target),
            Layout::Live(Some(group)) => {
                let mut live = group.lock();
                let device = live.device;
                live.clean_up(|| self.store.groups.targets(device))
            }
            Layout::Live(None) => Ok(None),
        }
    }

    fn examine(&mut self) -> Result<()> {
        if !matches!(self.state, State::Unexamined) {
            return Ok(());
        }
        let Self { store, target, namespace, .. } = self;
        let path = target.path();
        if !mounts::is_mounted(path).during("examine the target")? {
            self.state = State::Unmounted;
            return Ok(());
        }
        self.is_private = marks::is_private(target);
        self.state = State::Mounted(match &mut self.layout {
            Layout::Live(own) => {
                let device = fs::metadata(path).during("examine the target")?.dev();
                let reopen = || Live::on(store.workspace.reopen(path, namespace)?);
                let mut live = own.insert(store.groups.take_back(device, reopen)?).lock();
                store.groups.add_target(device, target);
                live.examine();
                // A volume from an earlier release has no mark, because that release sent no signals.
                if marks::signalled(target).is_none() {
                    key_digests::generation(path).inspect(|current| marks::set_signalled(target, current));
                }
                live.whole.clone()
            }
            Layout::Replaced(replaced) => {
                *replaced = Replaced::reopen(store, target, namespace)?;
                let meta = meta::read(path);
                self.previous_meta = meta.clone().map(Arc::new);
                // If a swap is unfinished, the newest snapshot is hidden beneath the one that was just read.
                files::read_mounted_snapshot(path, meta).map(|(_, whole)| whole).filter(|_| replaced.is_ready())
            }
        });
        Ok(())
    }

    /// The path on the node of a file in the mounted snapshot.
    fn path(&self, path: &str) -> PathBuf {
        match self.layout {
            Layout::Live(_) => self.target.path().join(DATA).join(path),
            Layout::Replaced(_) => self.target.path().join(path),
        }
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.set_group(None);
    }
}
