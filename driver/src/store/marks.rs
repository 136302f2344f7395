//! What one run of the driver leaves for the next about what it has told a pod.
//!
//! A mark is an extended attribute of kubelet's directory for the volume, so it is one pod's even where the tmpfs is
//! shared, and it goes with the pod. That directory is on disk, so a mark holds nothing that comes from a value.

use std::path::Path;

use rustix::fs::{XattrFlags, lgetxattr, lremovexattr, lsetxattr};

use crate::request::Target;

/// There while the pod's last Event from the driver is a warning.
const WARNED: &str = "trusted.downward.csi.warned";
/// The name of the `live` generation for which no container is owed a signal any more.
pub(super) const SIGNALLED: &str = "trusted.downward.csi.signalled";

pub fn was_warned(target: &Target) -> bool {
    lgetxattr(directory(target), WARNED, &mut [0u8; 1]).is_ok()
}

pub fn set_warned(target: &Target, warned: bool) -> rustix::io::Result<()> {
    let directory = directory(target);
    if warned { lsetxattr(directory, WARNED, b"1", XattrFlags::empty()) } else { lremovexattr(directory, WARNED) }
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

fn directory(target: &Target) -> &Path {
    target.path().parent().unwrap_or(target.path())
}
