//! Estimates the kernel memory that files in a tmpfs use, in bytes. The figures are for 64-bit Linux, and a test
//! compares their sum with the kernel's own count.

use std::io;
use std::path::Path;

use downward_csi_model::render::Tree;

/// The cost of a tmpfs inode, including its security label and its accounting data.
pub const INODE: u64 = 780;
/// The cost of a directory entry with a short name. A hard link costs only this.
pub const NAME: u64 = 220;
/// The fixed cost of a tmpfs: its superblock, its root, and its mounts in the driver, on the node and in a container.
pub const TMPFS: u64 = 6 << 10;
/// A name of this length or more no longer fits inside its directory entry.
const LONG_NAME: usize = 36;

/// The length of a file, rounded up to whole pages.
pub fn pages(length: usize) -> u64 {
    length.next_multiple_of(rustix::param::page_size()) as u64
}

/// The cost of a file of this length, including its inode and its name.
pub fn of_file(length: usize) -> u64 {
    pages(length) + INODE + NAME
}

/// The cost of the last component of `path`, in addition to `NAME`.
pub fn long_name(path: &str) -> u64 {
    let length = path.rsplit('/').next().map_or(0, str::len);
    if length < LONG_NAME { 0 } else { (length as u64 + 24).next_power_of_two() }
}

pub fn long_names(tree: &Tree) -> u64 {
    tree.files.keys().chain(&tree.directories).map(|path| long_name(path)).sum()
}

/// The cost of a snapshot's directories and file names, including its root and `..meta`. The files' inodes and pages
/// are not included.
pub fn structure(tree: &Tree) -> u64 {
    let directories = tree.directories.len() as u64 + 2;
    let files = tree.files.len() as u64 + 1;
    directories * (INODE + NAME) + files * NAME + long_names(tree)
}

/// Measures the cost of the tmpfs that holds `path`, charging `per_entry` for each entry in it. Deleted files that are
/// still open are included.
pub fn measure(path: &Path, per_entry: u64) -> io::Result<u64> {
    let stats = nix::sys::statvfs::statvfs(path)?;
    let pages = (stats.blocks() - stats.blocks_free()) * stats.fragment_size();
    // tmpfs counts each hard link as an inode in use. Subtract the root, which `TMPFS` already covers.
    let entries = (stats.files() - stats.files_free()).saturating_sub(1);
    Ok(TMPFS + pages + entries * per_entry)
}
