//! What one run of the driver leaves for the next about one volume, and what it has told its pod.
//!
//! A mark is an extended attribute of kubelet's directory for the volume, so it is one pod's even where the tmpfs is
//! shared, and it goes with the pod. That directory is on disk, so a mark holds nothing that comes from a value.

use std::collections::BTreeSet;
use std::path::Path;

use downward_csi_model::call::Target;
use rustix::fs::{XattrFlags, lgetxattr, lremovexattr, lsetxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// There while the pod's last Event from the driver is a warning.
const WARNED: &str = "trusted.downward.csi.warned";
/// There if the volume's first snapshot was given inodes of its own.
const PRIVATE: &str = "trusted.downward.csi.private";
/// The name of the `live` generation for which no container is owed a signal any more.
pub(super) const SIGNALLED: &str = "trusted.downward.csi.signalled";
/// A [`Sent`].
const SENT: &str = "trusted.downward.csi.sent";
/// Most filesystems have no more room for all the attributes of a directory.
const MAX_BYTES: usize = 4096;

/// The containers that have had their signal for a generation, or have started after it.
#[derive(Serialize, Deserialize)]
struct Sent {
    format: u32,
    generation: String,
    containers: BTreeSet<String>,
}

pub fn was_warned(target: &Target) -> bool {
    lgetxattr(directory(target), WARNED, &mut [0u8; 1]).is_ok()
}

pub fn set_warned(target: &Target, warned: bool) -> rustix::io::Result<()> {
    let directory = directory(target);
    if warned { lsetxattr(directory, WARNED, b"1", XattrFlags::empty()) } else { lremovexattr(directory, WARNED) }
}

pub fn is_private(target: &Target) -> bool {
    lgetxattr(directory(target), PRIVATE, &mut [0u8; 1]).is_ok()
}

/// The mark matters only to a later run, so a failure is only logged.
pub fn set_private(target: &Target, is_private: bool) {
    let directory = directory(target);
    let set = match is_private {
        true => lsetxattr(directory, PRIVATE, b"1", XattrFlags::empty()),
        // It can be left from before a reboot.
        false => {
            lremovexattr(directory, PRIVATE).or_else(|error| if error == Errno::NODATA { Ok(()) } else { Err(error) })
        }
    };
    if let Err(error) = set {
        tracing::debug!(%error, "after a restart, the volume may share its inodes");
    }
}

pub fn signalled(target: &Target) -> Option<String> {
    let mut name = [0u8; 64];
    let length = lgetxattr(directory(target), SIGNALLED, &mut name).ok()?;
    String::from_utf8(name[..length].to_vec()).ok()
}

/// The mark matters only to a later run, so a failure is only logged.
pub fn set_signalled(target: &Target, generation: &str) {
    if let Err(error) = lsetxattr(directory(target), SIGNALLED, generation.as_bytes(), XattrFlags::empty()) {
        tracing::debug!(%error, "a restart may repeat a signal, or lose one");
    }
}

pub fn sent(target: &Target, generation: &str) -> BTreeSet<String> {
    let mut json = [0u8; MAX_BYTES];
    let length = lgetxattr(directory(target), SENT, &mut json).unwrap_or(0);
    let sent = serde_json::from_slice::<Sent>(&json[..length]).ok();
    sent.filter(|sent| sent.format == 1 && sent.generation == generation)
        .map(|sent| sent.containers)
        .unwrap_or_default()
}

/// Without the mark the containers count as `delivered`, so a failure is only logged.
pub fn set_sent(target: &Target, generation: String, containers: BTreeSet<String>) {
    let json = serde_json::to_vec(&Sent { format: 1, generation, containers }).unwrap_or_default();
    if let Err(error) = lsetxattr(directory(target), SENT, &json, XattrFlags::empty()) {
        tracing::warn!(%error, "cannot record that a signal was sent");
    }
}

fn directory(target: &Target) -> &Path {
    target.path().parent().unwrap_or(target.path())
}
