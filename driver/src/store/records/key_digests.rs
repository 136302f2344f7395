//! Stores the key digests of each snapshot that a container may hold, so that any run of the driver can tell which
//! values the container has.
//!
//! The digests are `trusted.` extended attributes of a snapshot's directory, so they stay on tmpfs and are hidden from
//! containers. A `live` generation stays reachable for as long as it is in use, so it carries its own digests. A
//! replaced pooled snapshot is reachable only through a container's root, so the snapshot that replaces it carries its
//! digests as a "predecessor". All of a volume's snapshots in one pool are made from the same data, so one set of
//! digests for each pool is enough.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use downward_csi_model::render::{KeyDigests, META_DIRECTORY, Meta};
use downward_csi_model::source::{Digest, Digester, ObjectName};
use jiff::Timestamp;
use rustix::fs::{XattrFlags, fgetxattr, fgetxattr_query, flistxattr, flistxattr_query, fsetxattr};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::meta;
use crate::store::system::{DATA, files};

pub(super) const OWN: &str = "trusted.downward.csi.imprints";
/// The prefix of the attributes that hold a predecessor's key digests. The device number of its pool follows.
pub(super) const PREDECESSOR: &str = "trusted.downward.csi.predecessor.";
pub(super) const LAST_READ: &str = "trusted.downward.csi.last-read";
/// The attribute of a `live` generation that holds its [`UnchangedObjects`].
const UNCHANGED: &str = "trusted.downward.csi.steady";
/// The time allowed between the coarse timestamp of the link `..data` and the moment when all of its generation's links
/// are in place.
const LINKING: Duration = Duration::from_millis(20);
/// The kernel's size limit for one attribute.
const MAX_BYTES: usize = 64 << 10;
/// The memory that an attribute uses besides its value, for its name and the kernel's header.
const OVERHEAD: u64 = 128;
/// The maximum number of predecessors that a snapshot records. A predecessor is dropped once the kernel has freed its
/// pool, so a volume reaches this limit only if very many pods hold old pools.
const MAX_PREDECESSORS: usize = 128;

/// Where a snapshot is stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// The snapshot is in the pool with this device number.
    Pool(u64),
    /// The snapshot is the directory with this name in a `live` tmpfs.
    Generation(String),
}

/// The records that a mounted volume carries about its current and earlier snapshots.
#[derive(Clone, PartialEq)]
pub struct Records {
    /// The device number of the tmpfs that is mounted at the target.
    pub device: u64,
    pub newest: Place,
    /// The metadata of the newest snapshot, or `None` if it is damaged.
    pub meta: Option<Meta>,
    /// The key digests of each snapshot. The value is `None` if there are none, as when the release that wrote the
    /// snapshot did not record them.
    pub snapshots: HashMap<Place, Option<KeyDigests>>,
    /// The key digests of the objects, as the driver last read them to answer a `holders` question.
    pub last_read: Option<KeyDigests>,
    /// When the files last changed. Only a `live` volume has this.
    pub changes: Option<Changes>,
}

/// When the files of a `live` volume last changed.
#[derive(Clone, PartialEq)]
pub struct Changes {
    /// A time by which the newest generation was in place.
    pub newest: Timestamp,
    /// The objects whose files the newest generation did not change, each with the time of its last change.
    pub earlier: Vec<(ObjectName, Timestamp)>,
}

impl Changes {
    /// A time by which the last change to the files of `object` was in place.
    pub fn last_of(&self, object: &ObjectName) -> Timestamp {
        self.earlier.iter().find(|(own, _)| own == object).map_or(self.newest, |(_, time)| *time)
    }
}

/// The stored form of [`Changes::earlier`]. If it is missing, the generation is assumed to have changed every object.
#[derive(Serialize, Deserialize)]
struct UnchangedObjects {
    format: u32,
    objects: Vec<(ObjectName, Timestamp)>,
}

/// The attributes to write on a new snapshot's directory.
#[derive(Default)]
pub struct Attributes(Vec<(String, Vec<u8>)>);

impl Attributes {
    pub fn of(key_digests: &KeyDigests) -> Self {
        Self(vec![(OWN.to_owned(), encode(key_digests))])
    }

    /// The attributes for the next generation of the `live` volume at `root`.
    pub fn of_generation(root: &Path, key_digests: &KeyDigests) -> Self {
        let previous = File::open(root.join(DATA)).ok();
        let before = previous.as_ref().and_then(|previous| decode::<KeyDigests>(previous, OWN)).zip(changes(root));
        let unchanged_since = |object: ObjectName| match (&previous, &before) {
            (None, _) => Some((object, Timestamp::UNIX_EPOCH)),
            (_, Some((before, changes))) if before.shows_the_same(key_digests, &object, "") == Some(true) => {
                Some((object.clone(), changes.last_of(&object)))
            }
            _ => None,
        };
        let unchanged =
            UnchangedObjects { format: 1, objects: key_digests.objects().filter_map(unchanged_since).collect() };
        let json =
            serde_json::to_vec(&unchanged).ok().filter(|json| !unchanged.objects.is_empty() && json.len() <= MAX_BYTES);
        let mut attributes = Self::of(key_digests);
        attributes.0.extend(json.map(|json| (UNCHANGED.to_owned(), json)));
        attributes
    }

    /// Adds the pooled snapshot in `directory`, and that snapshot's own predecessors, as predecessors. Skips the
    /// earlier pools for whose device number `is_freed` returns true.
    pub fn inherit(&mut self, directory: &File, is_freed: impl Fn(u64) -> bool) -> io::Result<()> {
        let device = directory.metadata()?.dev();
        let earlier = predecessors(directory).into_iter().filter(|(other, _)| *other != device && !is_freed(*other));
        for (device, name) in [(device, OWN.to_owned())].into_iter().chain(earlier).take(MAX_PREDECESSORS) {
            self.0.push((format!("{PREDECESSOR}{device}"), get(directory, &name).unwrap_or_default()));
        }
        Ok(())
    }

    /// Estimates the kernel memory that these attributes use. The kernel rounds each allocation up.
    ///
    /// Even a first snapshot is charged for the usual two predecessors: the snapshot being replaced, and one that a
    /// container holds. Otherwise a namespace at its limit could not rotate to a value of the same size.
    pub fn cost(&self) -> u64 {
        let costs = || self.0.iter().map(|(_, value)| (value.len() as u64 + OVERHEAD).next_power_of_two());
        costs().sum::<u64>().max(3 * costs().next().unwrap_or(0))
    }

    /// Returns a digest of `key` and these attributes, so that different attributes give different keys.
    pub fn qualify(&self, key: &Digest) -> Digest {
        let mut digester = Digester::default();
        digester.digest(key);
        for (name, value) in &self.0 {
            digester.field(name).field(value);
        }
        digester.finish()
    }

    /// Writes the attributes on `directory`. A failure is only logged, because the volume still works without them. Its
    /// holders are then reported as unknown.
    pub fn write(&self, directory: &Path) {
        let write = |directory: File| {
            self.0.iter().try_for_each(|(name, value)| Ok(fsetxattr(&directory, name, value, XattrFlags::empty())?))
        };
        if let Err(error) = File::open(directory).and_then(write) {
            tracing::warn!(%error, "cannot record a snapshot's key digests, so its holders will be unknown");
        }
    }
}

/// Returns new attributes for the snapshot in `directory` if its recorded digests do not match `key_digests`, even
/// though its files are up to date. That happens if an earlier release wrote the snapshot, or if a key has changed that
/// another source overrides.
pub fn correction(directory: &Path, key_digests: &KeyDigests) -> Option<Attributes> {
    let recorded: Option<KeyDigests> = decode(&File::open(directory).ok()?, OWN);
    recorded.is_none_or(|recorded| !recorded.has_the_values_of(key_digests)).then(|| Attributes::of(key_digests))
}

/// Stores [`Records::last_read`]. `root` must be a writable mount of the volume.
pub fn write_last_read(root: &Path, key_digests: &KeyDigests) {
    let data = root.join(DATA);
    Attributes(vec![(LAST_READ.to_owned(), encode(key_digests))]).write(if data.is_symlink() { &data } else { root });
}

/// Reads the records of the volume that is mounted at `target`.
pub fn read(target: &Path) -> io::Result<Records> {
    // Everything is read through this one descriptor, because a swap can put another snapshot at the target's path.
    let opened = File::open(target)?;
    let device = opened.metadata()?.dev();
    let root = format!("/proc/thread-self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&opened));
    let root = Path::new(&root);
    let Some(current) = generation(root) else {
        let earlier = predecessors(&opened).into_iter().map(|(device, name)| (Place::Pool(device), name));
        let all = earlier.chain([(Place::Pool(device), OWN.to_owned())]);
        let snapshots = all.map(|(place, name)| (place, decode(&opened, &name))).collect();
        let last_read = decode(&opened, LAST_READ);
        let newest = Place::Pool(device);
        return Ok(Records { device, newest, meta: meta::read(root), snapshots, last_read, changes: None });
    };
    let attribute = |generation: &str, name| decode(&File::open(root.join(generation)).ok()?, name);
    let is_generation = |name: &String| name.starts_with("..") && !name.starts_with(DATA) && name != META_DIRECTORY;
    let generations = files::names(root)?.into_iter().filter(is_generation);
    Ok(Records {
        device,
        meta: meta::read(&root.join(&current)),
        snapshots: generations.map(|name| (Place::Generation(name.clone()), attribute(&name, OWN))).collect(),
        last_read: attribute(&current, LAST_READ),
        newest: Place::Generation(current),
        changes: changes(root),
    })
}

fn changes(root: &Path) -> Option<Changes> {
    let unchanged: Option<UnchangedObjects> = decode(&File::open(root.join(DATA)).ok()?, UNCHANGED);
    // Read the link second, so that a generation written in between can only make the time later.
    let link = fs::symlink_metadata(root.join(DATA)).ok()?;
    let newest = Timestamp::new(link.ctime(), link.ctime_nsec().try_into().ok()?).ok()? + LINKING;
    Some(Changes { newest, earlier: unchanged.filter(|it| it.format == 1).map(|it| it.objects).unwrap_or_default() })
}

/// The name of the current generation, if the volume at `root` is `live`.
pub fn generation(root: &Path) -> Option<String> {
    fs::read_link(root.join(DATA)).ok()?.into_os_string().into_string().ok()
}

/// The device number of each predecessor, with the name of its attribute.
fn predecessors(directory: &File) -> Vec<(u64, String)> {
    // Query the size first, because the kernel allocates a buffer as large as the one passed in. Leave room for two
    // more names, since a shared directory may gain `users` and `last-read` between the two calls.
    let mut names = vec![0; flistxattr_query(directory).unwrap_or(0) + 2 * OVERHEAD as usize];
    let length = flistxattr(directory, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter_map(|name| str::from_utf8(name).ok());
    names.filter_map(|name| Some((name.strip_prefix(PREDECESSOR)?.parse().ok()?, name.to_owned()))).collect()
}

fn get(directory: &File, name: &str) -> Option<Vec<u8>> {
    let mut value = vec![0; fgetxattr_query(directory, name).ok()?];
    let length = fgetxattr(directory, name, &mut value[..]).ok()?;
    value.truncate(length);
    Some(value)
}

fn decode<T: DeserializeOwned>(directory: &File, name: &str) -> Option<T> {
    serde_json::from_slice(&get(directory, name)?).ok()
}

/// Encodes key digests as JSON. If the JSON is too large for an attribute, the `subPath` views are left out. If it is
/// still too large, the result is empty.
fn encode(key_digests: &KeyDigests) -> Vec<u8> {
    let fitting =
        |key_digests: &KeyDigests| serde_json::to_vec(key_digests).ok().filter(|json| json.len() <= MAX_BYTES);
    fitting(key_digests).or_else(|| fitting(&key_digests.clone().without_sub_paths())).unwrap_or_default()
}
