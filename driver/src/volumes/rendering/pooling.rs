//! Decides which snapshots share a pool.
//!
//! The kernel frees a pool only as a whole, after the last container that uses any of its snapshots has exited. That is
//! fine for the objects' values, which every snapshot in the pool needs. But a large amount of data that only one pod
//! needs must not be in a shared pool, because it would stay in memory as long as any other pod used the pool.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_model::call::Target;
use downward_csi_model::render::{File, Tree};
use downward_csi_model::source::{Digest, Digester, Object, ObjectName};

/// How many bytes a snapshot may have that the other snapshots in its pool lack. The limit rises to an eighth of the
/// shared bytes if that is more.
const SLACK: usize = 128 << 10;
/// The approximate memory overhead of a file and of a directory, in addition to their contents.
const FILE: usize = 4 << 10;
const DIRECTORY: usize = 1 << 10;

/// A file's mode, user and group.
type Permissions = [u32; 3];

pub struct Pooling {
    /// The pool's key. It is equal for snapshots in one namespace whose objects have the same data, and whose other
    /// files differ only by a small amount (see `SLACK`).
    pub key: Digest,
    /// True if the snapshot has so many directories that it needs its own pool. Hard links cannot share directories.
    pub is_apart: bool,
}

/// Chooses the pool for a snapshot's `tree`. `objects` has each source object with the digest of its data.
pub fn of<'a>(
    namespace: &str,
    objects: impl Iterator<Item = (&'a ObjectName, &'a Object, &'a Digest)>,
    tree: &Tree,
) -> Pooling {
    let mut key = Digester::default();
    key.field(namespace);
    let mut values = BTreeSet::<&Digest>::new();
    for (name, object, digest) in objects {
        key.field(name.kind.resource()).field(&name.name).digest(digest);
        values.extend(object.data.values().map(|value| value.digest()));
    }

    let identify = |file: &File| (file.content.bytes().len(), *file.content.digest(), [file.mode, file.uid, file.gid]);
    let files: BTreeSet<_> = tree.files.values().map(identify).collect();
    let mut by_permissions = BTreeMap::<Permissions, usize>::new();
    for (length, _, permissions) in files.iter().filter(|(_, digest, _)| values.contains(digest)) {
        *by_permissions.entry(*permissions).or_default() += length + FILE;
    }
    let (usual, shared) = by_permissions.into_iter().max_by_key(|(_, bytes)| *bytes).unwrap_or_default();
    // Copies with another owner or mode cannot be shared anyway.
    if shared > SLACK {
        key.field(usual.map(u32::to_le_bytes).as_flattened());
    }

    let slack = SLACK.max(shared / 8);
    // Leave the smallest of the other files out of the key, because they typically name the pod or its owners.
    let mut own = 0;
    for (length, digest, permissions) in &files {
        if values.contains(digest) && *permissions == usual {
            continue;
        }
        own += length + FILE;
        if own > slack {
            key.digest(digest).field(permissions.map(u32::to_le_bytes).as_flattened());
        }
    }
    Pooling { key: key.finish(), is_apart: tree.directories.len() * DIRECTORY > slack }
}

/// Returns the key of a pool that only the volume at `target` uses.
pub fn apart(key: &Digest, target: &Target) -> Digest {
    let mut own = Digester::default();
    own.digest(key).field(target.pod_uid()).field(target.volume());
    own.finish()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use downward_csi_model::source::{Content, Kind};

    const MIB: usize = 1 << 20;

    /// The pool of a pod that has a Secret of `secret` bytes, owned by `uid`, and files of its own with these texts.
    fn pool(pod: &str, secret: usize, uid: u32, own: &[String], directories: usize) -> Digest {
        let value = Content::new(vec![0; secret]);
        let contents = own.iter().map(|text| Content::new(text.clone())).chain([value.clone()]);
        let files =
            contents.enumerate().map(|(n, content)| (n.to_string(), File { content, mode: 0o644, uid, gid: 0 }));
        let tree = Tree { files: files.collect(), directories: (0..directories).map(|n| format!("d{n}")).collect() };
        let object = Object { data: [("key".to_owned(), value.clone())].into(), ..Object::default() };
        let name = ObjectName { kind: Kind::Secret, name: "db".to_owned() };
        let target = format!("/k/pods/{pod}/volumes/kubernetes.io~csi/v/mount");
        let target = Target::parse(Path::new("/k"), &target).unwrap();
        let Pooling { key, is_apart } = of("shop", [(&name, &object, value.digest())].into_iter(), &tree);
        if is_apart { apart(&key, &target) } else { key }
    }

    #[test]
    fn pods_share_a_pool_unless_one_has_bulk_that_the_other_lacks() {
        let shares = |secret, own: fn(&str) -> Vec<String>, directories| {
            pool("a", secret, 0, &own("a"), directories) == pool("b", secret, 0, &own("b"), directories)
        };
        assert!(shares(10, |pod| (0..10).map(|n| format!("{pod}{n}")).collect(), 65));
        assert!(shares(10, |pod| vec![pod.to_owned(), "x".repeat(MIB)], 0), "the bulk is the same");
        assert!(shares(8 * MIB, |pod| vec![pod.repeat(MIB / 2)], 0), "it is small beside the Secret");
        assert!(!shares(10, |pod| vec![pod.repeat(MIB / 2)], 0));
        assert!(!shares(10, |pod| (0..100).map(|n| format!("{pod}{n}")).collect(), 0));
        assert!(!shares(10, |_| Vec::new(), 1000));
    }

    #[test]
    fn large_copies_with_another_owner_have_their_own_pool() {
        assert_eq!(pool("a", 10, 1, &[], 0), pool("b", 10, 2, &[], 0));
        assert_ne!(pool("a", MIB, 1, &[], 0), pool("b", MIB, 2, &[], 0));
    }
}
