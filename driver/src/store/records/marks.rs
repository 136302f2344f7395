//! Marks: small notes about one volume that survive a restart of the driver, such as which Events and signals its pod
//! has received.
//!
//! A mark is an extended attribute of kubelet's directory for the volume. It therefore belongs to one pod even when the
//! tmpfs is shared, and is deleted with the pod. That directory is on disk, so a mark must hold nothing derived from an
//! object's values.

use std::collections::BTreeSet;
use std::path::Path;

use downward_csi_model::call::Target;
use rustix::fs::{XattrFlags, lgetxattr, lremovexattr, lsetxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Present while the driver's last Event for the volume is a warning.
const WARNED: &str = "trusted.downward.csi.warned";
/// Present if the volume's first snapshot has its own inodes instead of shared ones.
const PRIVATE: &str = "trusted.downward.csi.private";
/// Holds the name of the last `live` generation for which every signal has been sent.
pub(super) const SIGNALLED: &str = "trusted.downward.csi.signalled";
/// Holds a [`Sent`] as JSON.
const SENT: &str = "trusted.downward.csi.sent";
/// The size limit of a mark. Most filesystems allow no more than this for all of a directory's attributes together.
const MAX_BYTES: usize = 4096;

/// The containers that were signalled for a generation, or that started after it was written.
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

/// Records whether the volume has its own inodes. Only a later run needs the mark, so a failure is only logged.
pub fn set_private(target: &Target, is_private: bool) {
    let directory = directory(target);
    let set = match is_private {
        true => lsetxattr(directory, PRIVATE, b"1", XattrFlags::empty()),
        // The mark may be left over from before a reboot.
        false => {
            lremovexattr(directory, PRIVATE).or_else(|error| if error == Errno::NODATA { Ok(()) } else { Err(error) })
        }
    };
    if let Err(error) = set {
        tracing::debug!(%error, "cannot record whether the volume shares inodes; a driver restart may change that");
    }
}

pub fn signalled(target: &Target) -> Option<String> {
    let mut name = [0u8; 64];
    let length = lgetxattr(directory(target), SIGNALLED, &mut name).ok()?;
    String::from_utf8(name[..length].to_vec()).ok()
}

/// Records that every signal for `generation` has been sent. A failure is only logged.
pub fn set_signalled(target: &Target, generation: &str) {
    if let Err(error) = lsetxattr(directory(target), SIGNALLED, generation.as_bytes(), XattrFlags::empty()) {
        tracing::debug!(%error, "cannot record the signalled generation; a driver restart may repeat or lose a signal");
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

/// Records which containers need no further signal for `generation`. A failure is only logged, because without the mark
/// those containers merely count as `delivered`.
pub fn set_sent(target: &Target, generation: String, containers: BTreeSet<String>) {
    let json = serde_json::to_vec(&Sent { format: 1, generation, containers }).unwrap_or_default();
    if let Err(error) = lsetxattr(directory(target), SENT, &json, XattrFlags::empty()) {
        tracing::warn!(%error, "cannot record that a signal was sent");
    }
}

fn directory(target: &Target) -> &Path {
    target.path().parent().unwrap_or(target.path())
}
