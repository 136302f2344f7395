//! What files in a tmpfs cost the kernel. The figures are those of 64-bit Linux, and a test holds their sum against
//! the kernel's own count.

use std::io;
use std::path::Path;

use downward_csi_model::render::Tree;

/// A tmpfs inode, with its security label and its accounting.
pub const INODE: u64 = 780;
/// A directory entry with a short name. A hard link costs only this.
pub const NAME: u64 = 220;
/// A superblock, its root, and its mounts in the driver, on the node and in a container.
pub const TMPFS: u64 = 6 << 10;
/// A name of this length or more no longer fits inside its directory entry.
const LONG_NAME: usize = 36;

/// The pages of a file of this length.
pub fn pages(length: usize) -> u64 {
    length.next_multiple_of(rustix::param::page_size()) as u64
}

/// A file of this length, with its inode and its name.
pub fn of_file(length: usize) -> u64 {
    pages(length) + INODE + NAME
}

/// What the last part of `path` costs beyond `NAME`.
pub fn long_name(path: &str) -> u64 {
    let length = path.rsplit('/').next().map_or(0, str::len);
    if length < LONG_NAME { 0 } else { (length as u64 + 24).next_power_of_two() }
}

pub fn long_names(tree: &Tree) -> u64 {
    tree.files.keys().chain(&tree.directories).map(|path| long_name(path)).sum()
}

/// The directories of a snapshot and the names of its files, with its own root and `..meta`, but not the files.
pub fn structure(tree: &Tree) -> u64 {
    let directories = tree.directories.len() as u64 + 2;
    let files = tree.files.len() as u64 + 1;
    directories * (INODE + NAME) + files * NAME + long_names(tree)
}

/// The cost of the tmpfs that holds `path`, at `per_entry` for each name in it. A file that is deleted and still open
/// counts too.
pub fn measure(path: &Path, per_entry: u64) -> io::Result<u64> {
    let stats = nix::sys::statvfs::statvfs(path)?;
    let pages = (stats.blocks() - stats.blocks_free()) * stats.fragment_size();
    // tmpfs counts each hard link as an inode in use. The root is in `TMPFS`.
    let entries = (stats.files() - stats.files_free()).saturating_sub(1);
    Ok(TMPFS + pages + entries * per_entry)
}
