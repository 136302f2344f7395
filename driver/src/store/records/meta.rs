//! Stores a snapshot's metadata, either as the file `..meta/snapshot.json` or hidden from containers.
//!
//! The hidden form is the same JSON, in extended attributes of the snapshot's directory. Only a process with
//! `CAP_SYS_ADMIN` can list or read `trusted.` attributes, and it can do so through a read-only mount.

use std::io;
use std::path::Path;

use downward_csi_model::render::{File, META_PATH, Meta};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::store::system::{DATA, files};

/// The kernel's size limit for one attribute. Longer metadata is split across several attributes.
const PART: usize = 64 << 10;

pub(super) fn attribute(part: usize) -> String {
    format!("trusted.downward.csi.snapshot.{part}")
}

pub fn hide(root: &Path, meta: &File) -> io::Result<()> {
    let mut parts = meta.content.bytes().chunks(PART).enumerate();
    Ok(parts.try_for_each(|(part, bytes)| setxattr(root, attribute(part), bytes, XattrFlags::CREATE))?)
}

/// Reads the metadata of the volume mounted at `target`, from the file or the hidden form, in either layout.
pub fn read(target: &Path) -> Option<Meta> {
    let data = target.join(DATA);
    let root = if data.is_symlink() { &data } else { target };
    serde_json::from_slice(&files::read(&root.join(META_PATH)).unwrap_or_else(|_| hidden(root))).ok()
}

fn hidden(root: &Path) -> Vec<u8> {
    let mut json = Vec::new();
    let mut buffer = vec![0; PART];
    for part in 0.. {
        let Ok(length) = getxattr(root, attribute(part), &mut buffer[..]) else { break };
        json.extend_from_slice(&buffer[..length]);
    }
    json
}
