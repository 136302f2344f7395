//! An in-memory store that counts its calls, and that a test can make fail.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::render::{File, KeyDigests, Meta, Snapshot};
use downward_csi_model::source::Digest;
use downward_csi_model::spec::Refresh;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::{Error, Files, Generations, Outcome, Place, Placement, Records, Storage, Usage, VariablesVersion};

#[derive(Default)]
pub struct Memory(pub Mutex<State>);

#[derive(Default)]
pub struct State {
    pub mounted: HashMap<Target, Snapshot>,
    /// The keys of the pool and of the group that each volume last asked for.
    pub placed: HashMap<Target, (Digest, Option<Digest>)>,
    /// Each volume's records. Every snapshot has its own pool, and the Nth snapshot has the device number `0:N`.
    pub records: HashMap<Target, Records>,
    pub variables_versions: Vec<VariablesVersion>,
    variables: HashMap<Target, Option<File>>,
    pools: u32,
    warned: HashSet<Target>,
    private: HashMap<Target, bool>,
    pub installs: usize,
    /// If set, every call of `install` fails with the error that this function returns.
    pub install_fault: Option<fn() -> Error>,
    pub cleanup_fault: Option<fn() -> Error>,
}

struct Volume {
    store: Arc<Memory>,
    target: Target,
}

impl Storage for Memory {
    fn is_mounted(&self, target: &Target) -> Result<bool, Error> {
        Ok(self.0.lock().mounted.contains_key(target))
    }

    fn remove(&self, target: &Target) -> Result<(), Error> {
        self.0.lock().mounted.remove(target);
        Ok(())
    }

    fn usage(&self, target: &Target) -> Result<Option<Usage>, Error> {
        let state = self.0.lock();
        Ok(state.mounted.get(target).map(|snapshot| Usage { bytes: 0, inodes: snapshot.tree.files.len() as u64 }))
    }

    fn was_warned(&self, target: &Target) -> bool {
        self.0.lock().warned.contains(target)
    }

    fn set_warned(&self, target: &Target, warned: bool) -> Result<(), Error> {
        let marks = &mut self.0.lock().warned;
        marks.remove(target);
        marks.extend(warned.then(|| target.clone()));
        Ok(())
    }

    fn signalled(&self, _: &Target) -> Option<String> {
        unreachable!("no volume here has generations")
    }

    fn set_signalled(&self, _: &Target, _: &str) {
        unreachable!("no volume here has generations")
    }

    fn sent(&self, _: &Target, _: &str) -> BTreeSet<String> {
        unreachable!("no volume here has generations")
    }

    fn set_sent(&self, _: &Target, _: String, _: BTreeSet<String>) {
        unreachable!("no volume here has generations")
    }

    fn records(&self, target: &Target) -> Result<Option<Records>, Error> {
        Ok(self.0.lock().records.get(target).cloned())
    }

    fn variables_versions(&self, _: &Target, _: &str) -> Option<Vec<VariablesVersion>> {
        Some(self.0.lock().variables_versions.clone())
    }

    fn set_last_read(&self, target: &Target, key_digests: &KeyDigests) -> Result<(), Error> {
        self.0.lock().records.get_mut(target).unwrap().last_read = Some(key_digests.clone());
        Ok(())
    }

    fn count_abandoned(&self, _: &std::path::Path, _: u64, _: &str) {}

    fn files(self: Arc<Self>, target: Target, _: String, _: Refresh) -> Box<dyn Files> {
        Box::new(Volume { store: self, target })
    }
}

impl Files for Volume {
    fn meta(&self) -> Option<Arc<Meta>> {
        self.store.0.lock().mounted.get(&self.target).map(|snapshot| Arc::new(snapshot.meta.clone()))
    }

    fn generations(&self) -> Option<Generations> {
        None
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        Some(self.store.0.lock().mounted.get(&self.target)?.tree.files.get(path)?.content.bytes().to_vec())
    }

    fn is_directory(&self, path: &str) -> bool {
        self.store.0.lock().mounted.get(&self.target).is_some_and(|mounted| mounted.tree.directories.contains(path))
    }

    fn is_private(&self) -> bool {
        self.store.0.lock().private[&self.target]
    }

    fn install(&mut self, snapshot: &Snapshot, placement: &Placement, _: u64) -> Result<Outcome, Error> {
        let mut state = self.store.0.lock();
        state.installs += 1;
        state.private.insert(self.target.clone(), placement.is_private);
        state.placed.insert(self.target.clone(), (placement.pool, placement.group));
        if let Some(fault) = state.install_fault {
            return Err(fault());
        }
        let variables = placement.variables.as_ref().map(|variables| variables.file.clone());
        let has_variables = state.variables.insert(self.target.clone(), variables.clone()) == Some(variables);
        if has_variables && state.mounted.get(&self.target).is_some_and(|mounted| mounted.tree == snapshot.tree) {
            return Ok(Outcome::Unchanged);
        }
        state.pools += 1;
        let device = rustix::fs::makedev(0, state.pools);
        let mut snapshots = state.records.remove(&self.target).map(|records| records.snapshots).unwrap_or_default();
        snapshots.insert(Place::Pool(device), Some(placement.key_digests.clone()));
        let meta = Some(snapshot.meta.clone());
        let records = Records { device, newest: Place::Pool(device), meta, snapshots, last_read: None, changes: None };
        state.records.insert(self.target.clone(), records);
        state.mounted.insert(self.target.clone(), snapshot.clone());
        Ok(Outcome::Installed)
    }

    fn clean_up(&mut self) -> Result<Option<Instant>, Error> {
        self.store.0.lock().cleanup_fault.map_or(Ok(None), |fault| Err(fault()))
    }

    fn remove(self: Box<Self>) -> Result<(), Error> {
        self.store.remove(&self.target)
    }
}
