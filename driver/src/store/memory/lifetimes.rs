//! Keeps each tmpfs charged until the kernel frees it, which is when its last container exits.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use nix::fcntl::OFlag;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use parking_lot::Mutex;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::cost;
use crate::budget::{Budget, Charge, Holder};
use crate::store::error::{During, Result};

/// Between tries for an inotify instance or a watch that the kernel has refused.
const RETRY: Duration = Duration::from_secs(2);

/// The charge for one tmpfs. Each pool or volume whose current snapshot is in the tmpfs holds it.
pub type Meter = Arc<Mutex<Charge>>;

pub struct Lifetimes {
    budget: Arc<Budget>,
    held: Mutex<Held>,
    watch_refused: Notify,
}

#[derive(Default)]
struct Held {
    /// A watch does not keep its filesystem alive, and the kernel ends it when that goes. `None` while root has no
    /// inotify instance left, which happens on a node with many containers.
    inotify: Option<Inotify>,
    by_device: HashMap<u64, Weak<Mutex<Charge>>>,
    /// These keep a tmpfs charged after its last volume has left it.
    watched: HashMap<WatchDescriptor, (u64, Meter)>,
    /// For each tmpfs that has no watch yet, the directories through which it can still get one. If its last volume
    /// leaves it first, its charge ends there, since nothing could tell of its real end.
    unwatched: HashMap<u64, Vec<PathBuf>>,
    /// The device numbers whose last tmpfs this run has seen freed. The kernel reuses the lowest, so they are few.
    freed: HashSet<u64>,
}

impl Lifetimes {
    pub fn new(budget: Arc<Budget>) -> Self {
        let lifetimes = Self { budget, held: Mutex::default(), watch_refused: Notify::new() };
        if let Err(error) = lifetimes.held.lock().open() {
            tracing::warn!(%error, "old snapshots go uncounted for now: raise the sysctl fs.inotify.max_user_instances");
        }
        lifetimes
    }

    /// The one meter of the tmpfs that holds `directory`, which must never be deleted. A new meter starts at the
    /// tmpfs's pages and names.
    pub fn meter(&self, directory: &Path, namespace: &str) -> Result<Meter> {
        let device = fs::metadata(directory).during("examine a tmpfs")?.dev();
        let mut held = self.held.lock();
        let meter = match held.find(device) {
            Some(meter) if !held.unwatched.contains_key(&device) => return Ok(meter),
            Some(meter) => meter,
            None => {
                let mut charge = self.budget.charge(namespace, Holder::Tmpfs);
                charge.set(cost::measure(directory, cost::NAME).during("measure a tmpfs")?);
                let meter = Arc::new(Mutex::new(charge));
                held.by_device.insert(device, Arc::downgrade(&meter));
                held.freed.remove(&device);
                meter
            }
        };
        if !held.watch(device, directory, &meter) {
            held.unwatched.entry(device).or_default().push(directory.to_owned());
            self.watch_refused.notify_one();
        }
        Ok(meter)
    }

    /// Charges for the tmpfs with this device number, which no volume has any more, if `path` still leads into it.
    pub fn adopt(&self, path: &Path, device: u64, namespace: &str) -> io::Result<()> {
        let opened = open_path(path)?;
        let mut held = self.held.lock();
        if opened.metadata()?.dev() != device || held.find(device).is_some() {
            return Ok(());
        }
        let mut charge = self.budget.charge(namespace, Holder::Tmpfs);
        // A file in a pool has about two names.
        charge.set(cost::measure(&path_of(&opened), cost::NAME + cost::INODE / 2)?);
        let meter = Arc::new(Mutex::new(charge));
        if held.watch(device, &path_of(&opened), &meter) {
            held.by_device.insert(device, Arc::downgrade(&meter));
            held.freed.remove(&device);
        }
        Ok(())
    }

    /// The meter of the tmpfs with this device number, if it has one.
    pub fn find(&self, device: u64) -> Option<Meter> {
        self.held.lock().find(device)
    }

    /// Whether no container can still use the tmpfs that had this device number. Of one that only an earlier run has
    /// known, nothing tells that.
    pub fn is_freed(&self, device: u64) -> bool {
        let mut held = self.held.lock();
        held.forget_freed();
        held.freed.contains(&device)
    }

    /// Whether the namespace has a tmpfs that every volume has left, and that restarting containers would free.
    pub fn has_abandoned(&self, namespace: &str) -> bool {
        let mut held = self.held.lock();
        held.forget_freed();
        held.watched.values().any(|(_, meter)| Arc::strong_count(meter) == 1 && meter.lock().namespace() == namespace)
    }

    pub async fn follow(&self) -> io::Result<Infallible> {
        let descriptor = loop {
            if let Ok(descriptor) = self.held.lock().open() {
                break descriptor;
            }
            sleep(RETRY).await;
        };
        // Tokio's pipe is its one safe way to wait for any descriptor. It never reads this one.
        let events = pipe::Receiver::from_owned_fd_unchecked(descriptor)?;
        let count_freed = async {
            loop {
                events.readable().await?;
                let drained = events.try_io(|| {
                    self.held.lock().forget_freed();
                    Err::<(), _>(io::ErrorKind::WouldBlock.into())
                });
                drop(drained);
            }
        };
        let watch_the_rest = async {
            loop {
                while !self.held.lock().watch_the_rest() {
                    sleep(RETRY).await;
                }
                self.watch_refused.notified().await;
            }
        };
        tokio::select! {
            ended = count_freed => ended,
            ended = watch_the_rest => ended,
        }
    }
}

impl Held {
    fn open(&mut self) -> io::Result<OwnedFd> {
        let inotify = match self.inotify.take() {
            Some(inotify) => inotify,
            None => Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
        };
        self.inotify.insert(inotify).as_fd().try_clone_to_owned()
    }

    fn find(&mut self, device: u64) -> Option<Meter> {
        // The kernel hands out the device number of a freed tmpfs again.
        self.forget_freed();
        self.by_device.get(&device)?.upgrade()
    }

    /// Says whether the tmpfs now has a watch.
    fn watch(&mut self, device: u64, directory: &Path, meter: &Meter) -> bool {
        // Held open, because a swap can put another tmpfs at a target's path.
        let Ok(opened) = open_path(directory) else { return false };
        let Some(inotify) = &self.inotify else { return false };
        if !opened.metadata().is_ok_and(|found| found.dev() == device) {
            return false;
        }
        let Ok(watch) = inotify.add_watch(&path_of(&opened), AddWatchFlags::IN_DELETE_SELF) else { return false };
        self.watched.insert(watch, (device, meter.clone()));
        self.unwatched.remove(&device);
        true
    }

    /// Says whether no tmpfs is left without a watch.
    fn watch_the_rest(&mut self) -> bool {
        for (device, directories) in std::mem::take(&mut self.unwatched) {
            match self.find(device) {
                Some(meter) if directories.iter().any(|directory| self.watch(device, directory, &meter)) => {}
                Some(_) => drop(self.unwatched.insert(device, directories)),
                None => drop(self.by_device.remove(&device)),
            }
        }
        self.unwatched.is_empty()
    }

    fn forget_freed(&mut self) {
        while let Some(Ok(events)) = self.inotify.as_ref().map(Inotify::read_events) {
            for event in events {
                if let Some((device, _)) = self.watched.remove(&event.wd) {
                    self.by_device.remove(&device);
                    self.freed.insert(device);
                }
            }
        }
    }
}

/// This waits for no lease, and opens no device that a container may have put there.
fn open_path(path: &Path) -> io::Result<fs::File> {
    fs::OpenOptions::new().read(true).custom_flags(OFlag::O_PATH.bits()).open(path)
}

fn path_of(opened: &fs::File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", opened.as_raw_fd()).into()
}
