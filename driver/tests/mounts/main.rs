//! Tests the store against the real kernel, with no kubelet. These tests need root, and each has its own mount
//! namespace.

mod faults;
mod memory;
mod starts;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use downward_csi_driver::budget::Budget;
use downward_csi_driver::metrics::Metrics;
use downward_csi_driver::store::{Error, Files, Outcome, Placement, Storage, Store, SwapMethod};
use downward_csi_model::call::Target;
use downward_csi_model::limits::Limits;
use downward_csi_model::render::{File, KeyDigests, Meta, Snapshot, Tree};
use downward_csi_model::source::{Content, Digest};
use downward_csi_model::spec::Refresh;

struct Driver {
    store: Arc<Store>,
    budget: Arc<Budget>,
}

impl Driver {
    /// Opens a store. If `swap` is `None`, it uses the fastest method that the kernel supports.
    fn open(swap: Option<SwapMethod>, limits: Limits) -> Self {
        let budget = Budget::new(limits);
        let (store, _) = Store::open(&support::config(swap), budget.clone(), &Metrics::default()).expect("open");
        Self { store, budget }
    }

    fn volume(&self, target: &Target, refresh: Refresh) -> Volume {
        Volume(self.store.clone().files(target.clone(), "default".to_owned(), refresh))
    }
}

struct Volume(Box<dyn Files>);

impl Volume {
    /// Installs a snapshot that shares neither its directory nor its `live` tmpfs with another volume.
    fn put(&mut self, snapshot: Snapshot, pool: Digest) -> Result<Outcome, Error> {
        let placement = Placement {
            fingerprint: snapshot.tree.fingerprint(),
            pool,
            directory: None,
            mount_points: Vec::new(),
            has_meta_file: true,
            group: None,
            is_private: false,
            key_digests: KeyDigests::default(),
            variables: None,
        };
        self.0.install(&snapshot, &placement, 0)
    }

    fn clean_up(&mut self) -> Result<Option<tokio::time::Instant>, Error> {
        self.0.clean_up()
    }

    fn remove(self) -> Result<(), Error> {
        self.0.remove()
    }
}

/// A snapshot with two files, `a` and `d/b`, that both hold `value`.
fn snapshot(value: &str) -> Snapshot {
    let file = File { content: Content::new(value.to_owned()), mode: 0o644, uid: 0, gid: 0 };
    let files = [("a".to_owned(), file.clone()), ("d/b".to_owned(), file)].into();
    let meta = Meta { format: 1, refresh: Refresh::OnRestart, taken_at: jiff::Timestamp::now(), sources: Vec::new() };
    Snapshot { tree: Tree { files, directories: ["d".to_owned()].into() }, meta }
}

fn pool(name: &str) -> Digest {
    Digest::of(name.as_bytes())
}

/// Installs `value` in a pool of its own, and finishes the swap.
fn rotate(volume: &mut Volume, value: &str) {
    assert_eq!(volume.put(snapshot(value), pool(value)).expect("install"), Outcome::Installed);
    settle(volume);
}

fn settle(volume: &mut Volume) {
    until("nothing is left to do", || volume.clean_up().expect("clean up").is_none());
}

#[track_caller]
fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Reads the value of the snapshot at `root`, and checks that the snapshot is complete.
#[track_caller]
fn value(root: &Path) -> String {
    let read = |path| fs::read_to_string(root.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    assert_eq!(read("a"), read("d/b"), "a mixed snapshot");
    read("a")
}
