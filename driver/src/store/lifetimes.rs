//! Keeps each tmpfs charged until the kernel frees it, which is when its last container exits.

use std::collections::HashMap;
use std::convert::Infallible;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use parking_lot::Mutex;
use tokio::net::unix::pipe;

use super::{During, Result};
use crate::budget::{Budget, Charge, Holder};

pub type Meter = Arc<Mutex<Charge>>;

pub struct Lifetimes {
    budget: Arc<Budget>,
    /// A watch does not keep its filesystem alive, and the kernel ends it when that goes.
    inotify: Inotify,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    meters: HashMap<u64, Meter>,
    devices: HashMap<WatchDescriptor, u64>,
}

impl Lifetimes {
    pub fn new(budget: Arc<Budget>) -> Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .during("open inotify (raise the sysctl fs.inotify.max_user_instances)")?;
        Ok(Self { budget, inotify, held: Mutex::default() })
    }

    /// The one meter of the tmpfs that holds `directory`, which must never be deleted.
    pub fn meter(&self, directory: &Path, namespace: &str) -> Result<Meter> {
        let device = fs::metadata(directory).during("examine a tmpfs")?.dev();
        let mut held = self.held.lock();
        // The kernel hands out the device number of a freed tmpfs again.
        self.forget_freed(&mut held);
        if let Some(meter) = held.meters.get(&device) {
            return Ok(meter.clone());
        }
        let mut charge = self.budget.charge(namespace, Holder::Tmpfs);
        charge.set(used_bytes(directory).during("measure a tmpfs")?);
        let watch = (self.inotify.add_watch(directory, AddWatchFlags::IN_DELETE_SELF))
            .during("watch a tmpfs (raise the sysctl fs.inotify.max_user_watches)")?;
        held.devices.insert(watch, device);
        Ok(held.meters.entry(device).or_insert(Arc::new(Mutex::new(charge))).clone())
    }

    fn forget_freed(&self, held: &mut Held) {
        while let Ok(events) = self.inotify.read_events() {
            for event in events {
                if let Some(device) = held.devices.remove(&event.wd) {
                    held.meters.remove(&device);
                }
            }
        }
    }

    pub async fn follow(&self) -> io::Result<Infallible> {
        // Tokio's pipe is its one safe way to wait for any descriptor. It never reads this one.
        let events = pipe::Receiver::from_owned_fd_unchecked(self.inotify.as_fd().try_clone_to_owned()?)?;
        loop {
            events.readable().await?;
            let drained = events.try_io(|| {
                self.forget_freed(&mut self.held.lock());
                Err::<(), _>(io::ErrorKind::WouldBlock.into())
            });
            drop(drained);
        }
    }
}

pub fn used_bytes(path: &Path) -> nix::Result<u64> {
    let stats = nix::sys::statvfs::statvfs(path)?;
    Ok((stats.blocks() - stats.blocks_free()) * stats.fragment_size())
}
