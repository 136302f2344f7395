//! Parses the kernel's table of a process's mounts, `/proc/PID/mountinfo`. No I/O.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use downward_csi_model::DRIVER_NAME;

/// One line of a mount table.
#[derive(Clone, Debug)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
    /// The device number of the filesystem, as `stat` reports it.
    pub device: u64,
    /// The file or directory within the filesystem that is mounted. It is `/` except for a bind mount of a subtree or
    /// of a single file.
    pub root: PathBuf,
    /// The mount point, relative to the root directory of the process.
    pub path: PathBuf,
    pub shared: bool,
    /// Whether the filesystem is a tmpfs of this driver.
    pub ours: bool,
}

pub fn parse(table: &[u8]) -> impl Iterator<Item = Mount> {
    table.split(|&byte| byte == b'\n').filter_map(parse_line)
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let text = |index: usize| str::from_utf8(fields.get(index)?).ok();
    let (major, minor) = text(2)?.split_once(':')?;
    let root = fields.get(3)?;
    let dash = fields.iter().position(|field| field == b"-")?;
    Some(Mount {
        id: text(0)?.parse().ok()?,
        parent: text(1)?.parse().ok()?,
        device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        // The kernel appends `//deleted` to the path of a file that was deleted after it was bind-mounted.
        root: unescape(root.strip_suffix(b"//deleted").unwrap_or(root)),
        path: unescape(fields.get(4)?),
        shared: fields.get(6..dash)?.iter().any(|tag| tag.starts_with(b"shared:")),
        ours: fields.get(dash + 1..dash + 3)? == [b"tmpfs", DRIVER_NAME.as_bytes()],
    })
}

/// Decodes a path from the mount table, in which the kernel escapes whitespace and backslashes as a backslash and three
/// octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let [byte, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *byte == b'\\').and_then(|digits| str::from_utf8(digits).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        path.push(escaped.unwrap_or(*byte));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(path).into()
}
