//! An in-memory API server that can inject the faults of a real one. It remembers every version of each object, and who
//! was given that version.
//!
//! The model test and the library's unit tests both use this server.

mod server;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

pub use self::server::{Server, controller};

/// How long the server is down for a restore of etcd. This ensures that every client notices the restore between two
/// requests.
const RESTORE_TIME: Duration = Duration::from_secs(1);

pub const NODE: &str = "node";
pub const DRIVER_TOKEN: &str = "driver";
pub const SET: &str = "example.com/set";

/// Identifies an object in the API. A pod's key has its UID as the name, and no namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub resource: String,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self { resource: resource.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// A namespace and a service account.
pub type Account = (String, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Full,
    GetOnly,
    Revoked,
}

/// How the API server fails a request for an owner, while it is starting or while the driver lacks an RBAC rule.
#[derive(Clone, Copy, Debug)]
pub enum OwnerFault {
    Forbidden,
    Unserved,
}

/// One state of an object.
#[derive(Clone, Debug)]
pub struct Write {
    pub version: u64,
    /// The object's value, or `None` after a deletion.
    pub value: Option<String>,
    pub set: String,
    pub object: Value,
    /// True when a restore of etcd has undone this write.
    undone: bool,
}

impl Write {
    fn as_of(writes: &[Self], version: u64) -> Option<&Self> {
        writes.iter().rfind(|write| write.version <= version && !write.undone)
    }
}

struct Watch {
    /// The watched object. An empty name matches every object.
    key: Key,
    after: u64,
    sender: mpsc::UnboundedSender<Bytes>,
    stalled: bool,
}

#[derive(Default)]
pub struct World {
    pub version: u64,
    /// Each object's states, oldest first. A restore appends an old state again.
    pub history: BTreeMap<Key, Vec<Write>>,
    pub roles: HashMap<Account, Role>,
    pub tokens: HashMap<String, Account>,
    /// The versions that a `get` has returned to each account.
    pub given: HashSet<(Account, Key, u64)>,
    pub down: bool,
    /// The namespace whose requests are answered slowly.
    pub slow: Option<&'static str>,
    /// A request whose URI contains this text gets a 429, with this number of seconds in `Retry-After`.
    pub throttled: Option<(&'static str, u64)>,
    pub owner_fault: Option<OwnerFault>,
    /// True when the driver lacks the RBAC rules to act as its node.
    pub refuses_node: bool,
    pub events: Vec<String>,
    /// The time and the URI of each request that has arrived.
    pub requests: Vec<(Instant, String)>,
    /// When the last restore of etcd ends.
    pub restored_at: Option<Instant>,
    /// A watch from before this version is answered with 410.
    compacted: u64,
    watches: Vec<Watch>,
}

impl World {
    pub fn current(&self, key: &Key) -> Option<&Write> {
        self.history.get(key)?.last().filter(|write| write.value.is_some())
    }

    /// Writes a Secret or ConfigMap whose keys `a` and `b` both hold `value`.
    pub fn put(&mut self, key: &Key, value: &str, set: &str) {
        let data = if key.resource == "secrets" { BASE64_STANDARD.encode(value) } else { value.to_owned() };
        self.write(
            key,
            Some(value),
            set,
            json!({"metadata": {"annotations": {SET: set}}, "data": {"a": data, "b": data}}),
        );
    }

    pub fn set_zone(&mut self, zone: &str) {
        let node = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
        self.write(&Key::new("nodes", "", NODE), Some(zone), "", node);
    }

    pub fn set_allocatable(&mut self, amounts: Value) {
        self.edit(&Key::new("nodes", "", NODE), |node| node["status"]["allocatable"] = amounts);
    }

    /// Changes an object that only the driver's own account reads, or creates it.
    pub fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut Value)) {
        let (value, mut object) =
            self.current(key).map(|last| (last.value.clone(), last.object.clone())).unwrap_or_default();
        edit(&mut object);
        self.write(key, Some(&value.unwrap_or_default()), "", object);
    }

    pub fn create_pod(&mut self, uid: &str, account: &Account) {
        self.create_pod_with(uid, account, |_| {});
    }

    /// Creates a pod. `edit` sets the fields that cannot be changed after a pod's creation.
    pub fn create_pod_with(&mut self, uid: &str, (namespace, account): &Account, edit: impl FnOnce(&mut Value)) {
        let spec = json!({"nodeName": NODE, "serviceAccountName": account});
        let mut pod = json!({"metadata": {"uid": uid, "namespace": namespace}, "spec": spec});
        edit(&mut pod);
        self.write(&Key::new("pods", "", uid), Some(""), "", pod);
    }

    pub fn edit_pod(&mut self, uid: &str, edit: impl FnOnce(&mut Value)) {
        let key = Key::new("pods", "", uid);
        let mut pod = self.current(&key).expect("a pod").object.clone();
        edit(&mut pod);
        self.write(&key, Some(""), "", pod);
    }

    pub fn delete(&mut self, key: &Key) {
        if let Some(last) = self.current(key) {
            self.write(key, None, "", last.object.clone());
        }
    }

    fn write(&mut self, key: &Key, value: Option<&str>, set: &str, mut object: Value) {
        self.version += 1;
        if object["metadata"]["uid"].is_null() {
            let kept = self.current(key).map(|last| last.object["metadata"]["uid"].clone());
            object["metadata"]["uid"] = kept.unwrap_or_else(|| format!("uid-{}", self.version).into());
        }
        object["metadata"]["name"] = key.name.clone().into();
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let write = Write {
            version: self.version,
            value: value.map(str::to_owned),
            set: set.to_owned(),
            object,
            undone: false,
        };
        for watch in self
            .watches
            .iter()
            .filter(|watch| !watch.stalled && watch.after < write.version && selects(&watch.key, key))
        {
            drop(watch.sender.send(event(&write)));
        }
        self.history.entry(key.clone()).or_default().push(write);
    }

    /// The total number of writes. Unlike the version, it never decreases at a restore.
    pub fn serial(&self) -> usize {
        self.history.values().map(Vec::len).sum()
    }

    /// Restores etcd to `version`, so that later version numbers are used again. Pods are not affected.
    pub fn restore(&mut self, version: u64) {
        for (key, writes) in &mut self.history {
            let then = if key.resource == "pods" { writes.last() } else { Write::as_of(writes, version) };
            let mut then = then.expect("an object from before the restored version").clone();
            then.version = then.version.min(version);
            then.object["metadata"]["resourceVersion"] = then.version.to_string().into();
            writes.iter_mut().for_each(|write| write.undone |= write.version > version);
            writes.push(then);
        }
        self.version = version;
        self.compacted = version;
        self.restored_at = Some(Instant::now() + RESTORE_TIME);
        self.watches.clear();
    }

    /// Ends every watch. With `expire`, no watch can resume from where it stopped.
    pub fn break_watches(&mut self, expire: bool) {
        self.watches.clear();
        if expire {
            self.version += 1;
            self.compacted = self.version;
        }
    }

    pub fn send_bookmarks(&self) {
        let bookmark =
            json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": self.version.to_string()}}});
        for watch in self.watches.iter().filter(|watch| !watch.stalled) {
            drop(watch.sender.send(format!("{bookmark}\n").into()));
        }
    }

    pub fn stall_watches(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.stalled = true);
    }

    /// Makes the stalled watches deliver the write that gave `key` this value.
    pub fn deliver_late(&self, key: &Key, value: &str) {
        let write = self.history[key].iter().find(|write| write.value.as_deref() == Some(value)).expect("a write");
        for watch in self.watches.iter().filter(|watch| watch.stalled && selects(&watch.key, key)) {
            drop(watch.sender.send(event(write)));
        }
    }

    /// Ends the stalled watches, as their timeout would.
    pub fn end_stalls(&mut self) {
        self.watches.retain(|watch| !watch.stalled);
    }

    /// How many watches of this resource are open.
    pub fn watches_of(&self, resource: &str) -> usize {
        self.watches.iter().filter(|watch| !watch.sender.is_closed() && watch.key.resource == resource).count()
    }

    /// The Secret or ConfigMap of each open watch.
    pub fn watched(&self) -> Vec<&Key> {
        let open = self.watches.iter().filter(|watch| !watch.sender.is_closed());
        open.map(|watch| &watch.key).filter(|key| !key.namespace.is_empty()).collect()
    }
}

fn selects(selector: &Key, key: &Key) -> bool {
    selector == key || (selector.name.is_empty() && selector.resource == key.resource)
}

fn event(write: &Write) -> Bytes {
    let kind = if write.value.is_some() { "MODIFIED" } else { "DELETED" };
    format!("{}\n", json!({"type": kind, "object": write.object})).into()
}
