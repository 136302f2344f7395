//! The mount table. The driver reads it at startup, and when an old snapshot stays busy.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::mountinfo::{self, Mount};
use crate::store::error::{During, Error, Result};

pub struct Table(Vec<Mount>);

impl Table {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&fs::read("/proc/thread-self/mountinfo").during("read the mount table")?))
    }

    fn parse(text: &[u8]) -> Self {
        Self(mountinfo::parse(text).collect())
    }

    /// Checks that `kubelet_dir` is on a shared mount, so that the mounts made below it propagate to kubelet. Returns
    /// the canonical path of `kubelet_dir`, as the table lists it.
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
            "{shown} is not on a shared mount, so no pod would see its volume: mount it in the driver's container \
             with mountPropagation: Bidirectional, and run `mount --make-rshared /` on the host"
        )))
    }

    /// Each path at which a tmpfs of this driver is mounted, with the number of mounts stacked there.
    pub fn volumes(&self) -> HashMap<&Path, usize> {
        let by_id: HashMap<_, _> = self.0.iter().map(|entry| (entry.id, entry)).collect();
        let stack = |top: &Mount| {
            // A path is also listed twice if it is visible through two peer mounts, so count only a mount on top of
            // another.
            let beneath = |entry: &&Mount| {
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

    /// The mounts that are not covered by another mount at the same path.
    fn tops(&self) -> impl Iterator<Item = &Mount> {
        let covers = self.0.iter().filter(|entry| entry.id != entry.parent);
        let covered: std::collections::HashSet<_> = covers.map(|entry| (entry.parent, &entry.path)).collect();
        self.0.iter().filter(move |entry| !covered.contains(&(entry.id, &entry.path)))
    }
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
