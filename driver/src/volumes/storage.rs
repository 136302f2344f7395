//! What a worker needs of the store. The unit tests put a store in memory behind it, and so need no root.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use tokio::time::Instant;

use crate::request::{Refresh, Target};
use crate::snapshot::{Imprints, Meta, Snapshot};
use crate::store::{self, Edition, Error, Generations, Outcome, Placement, Records, Store, Usage};

/// As [`Store`].
pub trait Storage: Send + Sync {
    fn is_mounted(&self, target: &Target) -> Result<bool, Error>;
    fn remove(&self, target: &Target) -> Result<(), Error>;
    fn usage(&self, target: &Target) -> Result<Option<Usage>, Error>;
    fn was_warned(&self, target: &Target) -> bool;
    fn set_warned(&self, target: &Target, warned: bool) -> Result<(), Error>;
    fn signalled(&self, target: &Target) -> Option<String>;
    fn set_signalled(&self, target: &Target, generation: &str);
    fn sent(&self, target: &Target, generation: &str) -> BTreeSet<String>;
    fn set_sent(&self, target: &Target, generation: String, containers: BTreeSet<String>);
    fn records(&self, target: &Target) -> Result<Option<Records>, Error>;
    fn editions(&self, target: &Target, empty_dir: &str) -> Option<Vec<Edition>>;
    fn set_last_read(&self, target: &Target, imprints: &Imprints) -> Result<(), Error>;
    fn count_abandoned(&self, path: &Path, device: u64, namespace: &str);
    fn files(self: Arc<Self>, target: Target, namespace: String, refresh: Refresh) -> Box<dyn Files>;
}

/// As [`store::Volume`].
pub trait Files: Send {
    fn meta(&self) -> Option<Arc<Meta>>;
    fn generations(&self) -> Option<Generations>;
    fn read(&self, path: &str) -> Option<Vec<u8>>;
    /// Whether the mounted snapshot has a directory at `path`. A volume that is not mounted has none.
    fn is_directory(&self, path: &str) -> bool;
    /// `Placement::is_private` of the volume's first snapshot.
    fn is_private(&self) -> bool;
    fn install(&mut self, snapshot: &Snapshot, placement: &Placement, order: u64) -> Result<Outcome, Error>;
    fn tend(&mut self) -> Result<Option<Instant>, Error>;
    fn remove(self: Box<Self>) -> Result<(), Error>;
}

impl Storage for Store {
    fn is_mounted(&self, target: &Target) -> Result<bool, Error> {
        self.is_mounted(target)
    }

    fn remove(&self, target: &Target) -> Result<(), Error> {
        self.remove(target)
    }

    fn usage(&self, target: &Target) -> Result<Option<Usage>, Error> {
        self.usage(target)
    }

    fn was_warned(&self, target: &Target) -> bool {
        self.was_warned(target)
    }

    fn set_warned(&self, target: &Target, warned: bool) -> Result<(), Error> {
        self.set_warned(target, warned)
    }

    fn signalled(&self, target: &Target) -> Option<String> {
        self.signalled(target)
    }

    fn set_signalled(&self, target: &Target, generation: &str) {
        self.set_signalled(target, generation);
    }

    fn sent(&self, target: &Target, generation: &str) -> BTreeSet<String> {
        self.sent(target, generation)
    }

    fn set_sent(&self, target: &Target, generation: String, containers: BTreeSet<String>) {
        self.set_sent(target, generation, containers);
    }

    fn records(&self, target: &Target) -> Result<Option<Records>, Error> {
        self.records(target)
    }

    fn editions(&self, target: &Target, empty_dir: &str) -> Option<Vec<Edition>> {
        self.editions(target, empty_dir)
    }

    fn set_last_read(&self, target: &Target, imprints: &Imprints) -> Result<(), Error> {
        self.set_last_read(target, imprints)
    }

    fn count_abandoned(&self, path: &Path, device: u64, namespace: &str) {
        self.count_abandoned(path, device, namespace);
    }

    fn files(self: Arc<Self>, target: Target, namespace: String, refresh: Refresh) -> Box<dyn Files> {
        Box::new(store::Volume::new(self, target, namespace, refresh))
    }
}

impl Files for store::Volume {
    fn meta(&self) -> Option<Arc<Meta>> {
        self.meta().cloned()
    }

    fn generations(&self) -> Option<Generations> {
        self.generations()
    }

    fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.read(path)
    }

    fn is_directory(&self, path: &str) -> bool {
        self.is_directory(path)
    }

    fn is_private(&self) -> bool {
        self.is_private()
    }

    fn install(&mut self, snapshot: &Snapshot, placement: &Placement, order: u64) -> Result<Outcome, Error> {
        self.place(snapshot, placement, order)
    }

    fn tend(&mut self) -> Result<Option<Instant>, Error> {
        self.tend()
    }

    fn remove(self: Box<Self>) -> Result<(), Error> {
        (*self).remove()
    }
}
