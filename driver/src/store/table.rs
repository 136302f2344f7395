//! The mount table, which the driver reads at its start, and when an old snapshot stays busy.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::error::{During, Error, Result};
use crate::DRIVER_NAME;

pub struct Table(Vec<Entry>);

struct Entry {
    id: u64,
    parent: u64,
    path: PathBuf,
    shared: bool,
    ours: bool,
}

impl Table {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&fs::read("/proc/thread-self/mountinfo").during("read the mount table")?))
    }

    fn parse(text: &[u8]) -> Self {
        Self(text.split(|&byte| byte == b'\n').filter_map(Entry::parse).collect())
    }

    /// Gives the path that the table uses for `kubelet_dir`. Mounts made below it must reach kubelet.
    pub fn require_shared(&self, kubelet_dir: &Path) -> Result<PathBuf> {
        let shown = kubelet_dir.display();
        let real = kubelet_dir.canonicalize().map_err(|error| {
            Error::Layout(format!("cannot open {shown}: {error}: set the chart's kubeletDir to kubelet's --root-dir"))
        })?;
        let pods = real.join("pods");
        let holder = self.tops().filter(|entry| pods.starts_with(&entry.path)).max_by_key(|entry| &entry.path);
        if holder.is_some_and(|entry| entry.shared) {
            return Ok(real);
        }
        Err(Error::Layout(format!(
            "{shown} is not on a shared mount, so no pod would see its volume: give it mountPropagation: \
             Bidirectional, and on the host run `mount --make-rshared /`"
        )))
    }

    /// Each path that holds a tmpfs of this driver, and how many are stacked there.
    pub fn volumes(&self) -> HashMap<&Path, usize> {
        let by_id: HashMap<_, _> = self.0.iter().map(|entry| (entry.id, entry)).collect();
        let stack = |top: &Entry| {
            // A path can also be listed twice because it is seen through two peers. Only a mount on a mount counts.
            let beneath = |entry: &&Entry| {
                by_id
                    .get(&entry.parent)
                    .copied()
                    .filter(|next| next.ours && next.path == entry.path && next.id != entry.id)
            };
            std::iter::successors(Some(top), beneath).count()
        };
        self.tops().filter(|entry| entry.ours).map(|top| (top.path.as_path(), stack(top))).collect()
    }

    pub fn has_mount_inside(&self, target: &Path) -> Result<bool> {
        let real = target.canonicalize().during("examine the target")?;
        Ok(self.0.iter().any(|entry| entry.path != real && entry.path.starts_with(&real)))
    }

    /// The mounts that no other covers at the same path.
    fn tops(&self) -> impl Iterator<Item = &Entry> {
        let covers = self.0.iter().filter(|entry| entry.id != entry.parent);
        let covered: std::collections::HashSet<_> = covers.map(|entry| (entry.parent, &entry.path)).collect();
        self.0.iter().filter(move |entry| !covered.contains(&(entry.id, &entry.path)))
    }
}

impl Entry {
    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let number = |index: usize| str::from_utf8(fields.get(index)?).ok()?.parse().ok();
        let dash = fields.iter().position(|field| field == b"-")?;
        Some(Self {
            id: number(0)?,
            parent: number(1)?,
            path: unescape(fields.get(4)?),
            shared: fields.get(6..dash)?.iter().any(|tag| tag.starts_with(b"shared:")),
            ours: fields.get(dash + 1..dash + 3)? == [b"tmpfs", DRIVER_NAME.as_bytes()],
        })
    }
}

/// The kernel writes white space and backslashes as three octal digits after a backslash.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_on_a_mount_is_a_stack() {
        let table = Table::parse(
            b"1 1 8:1 / / rw shared:1 - ext4 /dev/sda rw\n\
              2 1 8:1 /k /k rw shared:1 - ext4 /dev/sda rw\n\
              3 1 0:9 /1 /k/peers ro - tmpfs downward.csi rw\n\
              4 2 0:9 /1 /k/peers ro - tmpfs downward.csi rw\n\
              5 6 0:9 /2 /k/a\\040stack ro - tmpfs downward.csi rw\n\
              6 2 0:10 /1 /k/a\\040stack ro - tmpfs downward.csi rw\n\
              7 2 0:11 / /k/other ro - tmpfs tmpfs rw\n",
        );
        assert_eq!(table.volumes(), [(Path::new("/k/peers"), 1), (Path::new("/k/a stack"), 2)].into());
    }
}
