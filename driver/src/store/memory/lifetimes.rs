//! Keeps each tmpfs charged to its namespace until the kernel frees it, which happens when the last container that uses
//! it exits.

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

/// How long to wait before retrying an inotify instance or a watch that the kernel has refused.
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
    /// Reports when a tmpfs is freed: a watch does not keep its filesystem alive, and the kernel removes the watch with
    /// the filesystem. `None` while root has used up its inotify instances, which happens on nodes with many
    /// containers.
    inotify: Option<Inotify>,
    by_device: HashMap<u64, Weak<Mutex<Charge>>>,
    /// The device number and meter of each watched tmpfs. An entry keeps its tmpfs charged after the last volume has
    /// left it.
    watched: HashMap<WatchDescriptor, (u64, Meter)>,
    /// The directories through which each unwatched tmpfs can still be watched, by device number. If the last volume
    /// leaves such a tmpfs first, its charge ends then, because nothing would report when it is really freed.
    unwatched: HashMap<u64, Vec<PathBuf>>,
    /// The device numbers whose most recent tmpfs this run saw freed. The set stays small, because the kernel reuses
    /// the lowest numbers.
    freed: HashSet<u64>,
}

impl Lifetimes {
    pub fn new(budget: Arc<Budget>) -> Self {
        let lifetimes = Self { budget, held: Mutex::default(), watch_refused: Notify::new() };
        if let Err(error) = lifetimes.held.lock().open() {
            tracing::warn!(
                %error,
                "cannot create an inotify instance, so old snapshots go uncounted in the memory limits for now: raise \
                 the sysctl fs.inotify.max_user_instances"
            );
        }
        lifetimes
    }

    /// Returns the meter of the tmpfs that holds `directory`, which must never be deleted. If the tmpfs has no meter
    /// yet, this creates one that is charged for the existing pages and names.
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

    /// Starts to charge for the tmpfs with this device number, which no volume uses any more. Does nothing unless
    /// `path` is still inside that tmpfs.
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

    /// True when this run saw the kernel free the tmpfs with this device number. Always false for a tmpfs that only an
    /// earlier run knew.
    pub fn is_freed(&self, device: u64) -> bool {
        let mut held = self.held.lock();
        held.forget_freed();
        held.freed.contains(&device)
    }

    /// True when the namespace has a tmpfs that no volume uses any more, and that restarting containers would free.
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
        // Tokio's pipe type is its only safe way to wait on an arbitrary descriptor. Nothing is read through it.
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
        let watch_unwatched = async {
            loop {
                while !self.held.lock().watch_unwatched() {
                    sleep(RETRY).await;
                }
                self.watch_refused.notified().await;
            }
        };
        tokio::select! {
            ended = count_freed => ended,
            ended = watch_unwatched => ended,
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
        // The kernel reuses the device number of a freed tmpfs.
        self.forget_freed();
        self.by_device.get(&device)?.upgrade()
    }

    /// Tries to watch the tmpfs through `directory`. Returns true on success.
    fn watch(&mut self, device: u64, directory: &Path, meter: &Meter) -> bool {
        // Open the directory first, because a swap can put another tmpfs at a target's path.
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

    /// Tries again to watch each unwatched tmpfs. Returns true if none is left unwatched.
    fn watch_unwatched(&mut self) -> bool {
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

/// Opens `path` with `O_PATH`, which does not wait for a lease or open a device that a container may have put there.
fn open_path(path: &Path) -> io::Result<fs::File> {
    fs::OpenOptions::new().read(true).custom_flags(OFlag::O_PATH.bits()).open(path)
}

fn path_of(opened: &fs::File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", opened.as_raw_fd()).into()
}
