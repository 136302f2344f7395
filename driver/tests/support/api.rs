//! An API server in memory, with the faults of a real one. It remembers every version and who was given it.
//!
//! The model test and the library's unit tests share it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use downward_csi_driver::cluster::{Body, Transport};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

pub const NODE: &str = "node";
pub const DRIVER_TOKEN: &str = "driver";
pub const SET: &str = "example.com/set";

/// An object's place in the API. A pod has its UID as its name, and no namespace.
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

/// One state of an object.
#[derive(Clone, Debug)]
pub struct Write {
    pub version: u64,
    /// `None` after a deletion.
    pub value: Option<String>,
    pub set: String,
    object: Value,
}

struct Watch {
    /// An empty name matches any.
    key: Key,
    sender: mpsc::UnboundedSender<Bytes>,
    stalled: bool,
}

#[derive(Default)]
pub struct World {
    pub version: u64,
    pub history: BTreeMap<Key, Vec<Write>>,
    pub roles: HashMap<Account, Role>,
    pub tokens: HashMap<String, Account>,
    /// The versions that a `get` has returned to each account.
    pub given: HashSet<(Account, Key, u64)>,
    pub down: bool,
    pub events: Vec<String>,
    /// The time and the URI of each request that has arrived.
    pub requests: Vec<(Instant, String)>,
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

    pub fn create_pod(&mut self, uid: &str, (namespace, account): &Account) {
        let spec = json!({"nodeName": NODE, "serviceAccountName": account});
        self.write(
            &Key::new("pods", "", uid),
            Some(""),
            "",
            json!({"metadata": {"uid": uid, "namespace": namespace}, "spec": spec}),
        );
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
        let write = Write { version: self.version, value: value.map(str::to_owned), set: set.to_owned(), object };
        for watch in self.watches.iter().filter(|watch| !watch.stalled && selects(&watch.key, key)) {
            drop(watch.sender.send(event(&write)));
        }
        self.history.entry(key.clone()).or_default().push(write);
    }

    /// Ends every watch. With `expire`, none can go on from where it was.
    pub fn break_watches(&mut self, expire: bool) {
        self.watches.clear();
        if expire {
            self.version += 1;
            self.compacted = self.version;
        }
    }

    pub fn stall_watches(&mut self) {
        self.watches.iter_mut().for_each(|watch| watch.stalled = true);
    }

    /// Ends the stalled watches, as their timeout would.
    pub fn end_stalls(&mut self) {
        self.watches.retain(|watch| !watch.stalled);
    }

    /// The Secret or ConfigMap of each open watch.
    pub fn watched(&self) -> Vec<&Key> {
        let open = self.watches.iter().filter(|watch| !watch.sender.is_closed());
        open.map(|watch| &watch.key).filter(|key| !key.namespace.is_empty()).collect()
    }

    fn answer(&mut self, request: &Request<Bytes>) -> Response<Body> {
        self.requests.push((Instant::now(), request.uri().to_string()));
        let token = request.headers()["authorization"].to_str().expect("text").trim_start_matches("Bearer ");
        let parameter = |name: &str| request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name));
        let selected = parameter("fieldSelector=metadata.name%3D").unwrap_or_default();
        let (key, is_get) = match request.uri().path().split('/').collect::<Vec<_>>()[3..] {
            ["namespaces", _, "events"] => {
                self.events.push(String::from_utf8_lossy(request.body()).into());
                return reply(201, &json!({}));
            }
            ["namespaces", _, "pods", name] => (Key::new("pods", "", name), true),
            ["namespaces", namespace, resource, name] => (Key::new(resource, namespace, name), true),
            ["namespaces", namespace, resource] => (Key::new(resource, namespace, selected), false),
            [resource] => (Key::new(resource, "", selected), false),
            _ => panic!("an unexpected request: {}", request.uri()),
        };
        assert_eq!(token == DRIVER_TOKEN, key.namespace.is_empty(), "the wrong account asks for {key:?}");
        if token != DRIVER_TOKEN {
            let Some(account) = self.tokens.get(token) else { return reply(401, &json!({})) };
            assert_eq!(account.0, key.namespace, "a read in another namespace");
            match (self.roles[account], self.current(&key)) {
                (Role::Revoked, _) => return reply(403, &json!({})),
                (Role::GetOnly, _) if !is_get => return reply(403, &json!({})),
                (_, Some(write)) if is_get => drop(self.given.insert((account.clone(), key.clone(), write.version))),
                _ => {}
            }
        }
        let version = parameter("resourceVersion=").map(|text| text.parse().expect("a version"));
        match (self.current(&key), version) {
            (Some(write), _) if is_get => reply(200, &write.object),
            (None, _) if is_get => reply(404, &json!({"reason": "NotFound"})),
            (_, Some(version)) if parameter("watch=").is_some() => {
                let seconds = parameter("timeoutSeconds=").and_then(|text| text.parse().ok()).expect("a timeout");
                self.watch(key, version, Duration::from_secs(seconds))
            }
            (_, Some(oldest)) => {
                self.list(&key, self.version.saturating_sub(fastrand::u64(..4)).max(self.compacted).max(oldest))
            }
            _ => self.list(&key, self.version),
        }
    }

    fn list(&self, selector: &Key, version: u64) -> Response<Body> {
        let selected = self.history.iter().filter(|(key, _)| selects(selector, key));
        let then = selected.filter_map(|(_, writes)| writes.iter().rfind(|write| write.version <= version));
        let items: Vec<_> = then.filter(|write| write.value.is_some()).map(|write| &write.object).collect();
        reply(200, &json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}))
    }

    fn watch(&mut self, key: Key, version: u64, timeout: Duration) -> Response<Body> {
        if version < self.compacted {
            return reply(200, &json!({"type": "ERROR", "object": {"code": 410}}));
        }
        let (sender, mut events) = mpsc::unbounded_channel();
        let selected = self.history.iter().filter(|(other, _)| selects(&key, other));
        let mut missed: Vec<_> =
            selected.flat_map(|(_, writes)| writes).filter(|write| write.version > version).collect();
        missed.sort_by_key(|write| write.version);
        missed.into_iter().for_each(|write| drop(sender.send(event(write))));
        self.watches.push(Watch { key, sender, stalled: false });
        let events = stream::poll_fn(move |context| events.poll_recv(context)).take_until(tokio::time::sleep(timeout));
        Response::new(events.then(|line| delay().map(|()| Ok(line))).boxed())
    }
}

fn selects(selector: &Key, key: &Key) -> bool {
    selector == key || (selector.name.is_empty() && selector.resource == key.resource)
}

fn event(write: &Write) -> Bytes {
    let kind = if write.value.is_some() { "MODIFIED" } else { "DELETED" };
    format!("{}\n", json!({"type": kind, "object": write.object})).into()
}

fn reply(code: u16, body: &Value) -> Response<Body> {
    let body = stream::iter([Ok(format!("{body}\n").into())]).boxed();
    Response::builder().status(code).body(body).expect("a response")
}

/// Mostly short, and now and then long enough for several steps to overtake.
async fn delay() {
    let most = if fastrand::u8(..8) == 0 { 400 } else { 10 };
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..most))).await;
}

pub struct Server(pub Arc<Mutex<World>>);

impl Transport for Server {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>> {
        async move {
            delay().await;
            let response = Some(self.0.lock()).filter(|world| !world.down).map(|mut world| world.answer(&request));
            delay().await;
            response.ok_or(io::ErrorKind::ConnectionRefused.into())
        }
        .boxed()
    }
}
