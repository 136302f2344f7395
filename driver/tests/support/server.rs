//! How the in-memory API server answers requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use downward_csi_driver::kube::{Body, Transport};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::{DRIVER_TOKEN, Key, NODE, OwnerFault, Role, Watch, World, Write, event, selects};

/// How long each request of a slow namespace takes. It is just short of the driver's deadline.
const SLOW: Duration = Duration::from_secs(18);

impl World {
    fn is_up(&self) -> bool {
        !self.down && self.restored_at.is_none_or(|time| time <= Instant::now())
    }

    fn answer(&mut self, request: &Request<Bytes>) -> Response<Body> {
        let uri = request.uri().to_string();
        self.requests.push((Instant::now(), uri.clone()));
        if let Some((_, seconds)) = self.throttled.filter(|(part, _)| uri.contains(part)) {
            let mut response = reply(429, &json!({}));
            response.headers_mut().insert("retry-after", seconds.into());
            return response;
        }
        let parameter = |name: &str| request.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(name));
        let selected = parameter("fieldSelector=metadata.name%3D").and_then(|text| text.split(',').next());
        let selected = selected.unwrap_or_default();
        let (key, is_get) = match request.uri().path().split('/').collect::<Vec<_>>()[1..] {
            ["api", "v1", "namespaces", _, "events"] => {
                self.events.push(String::from_utf8_lossy(request.body()).into());
                return reply(201, &json!({}));
            }
            ["apis", "apps", "v1", "namespaces", _, resource] => (Key::new(resource, "", selected), false),
            ["api", "v1", "namespaces", name] => (Key::new("namespaces", "", name), true),
            ["apis", "apps", "v1", ref rest @ ..] => return self.owner(rest),
            ["api", "v1", "namespaces", _, "pods", name] => (Key::new("pods", "", name), true),
            ["api", "v1", "namespaces", _, "pods"] => (Key::new("pods", "", selected), false),
            ["api", "v1", "namespaces", namespace, resource, name] => (Key::new(resource, namespace, name), true),
            ["api", "v1", "namespaces", namespace, resource] => (Key::new(resource, namespace, selected), false),
            ["api", "v1", resource] => (Key::new(resource, "", selected), false),
            ["api", "v1"] => return reply(200, &json!({"resources": []})),
            _ => panic!("an unexpected request: {uri}"),
        };
        if let Err(code) = self.authorise(request, &key, is_get) {
            return reply(code, &json!({}));
        }
        let version = parameter("resourceVersion=").map(|text| text.parse().expect("a version"));
        match (self.current(&key), version) {
            (Some(write), _) if is_get => reply(200, &write.object),
            (None, _) if is_get => reply(404, &json!({"reason": "NotFound"})),
            (_, Some(version)) if parameter("watch=").is_some() => {
                let seconds = parameter("timeoutSeconds=").and_then(|text| text.parse().ok()).expect("a timeout");
                self.watch(key, version, Duration::from_secs(seconds))
            }
            (_, Some(oldest)) if oldest > self.version => reply(504, &json!({})),
            (_, Some(oldest)) => {
                self.list(&key, self.version.saturating_sub(fastrand::u64(..4)).max(self.compacted).max(oldest))
            }
            _ => self.list(&key, self.version),
        }
    }

    fn authorise(&mut self, request: &Request<Bytes>, key: &Key, is_get: bool) -> Result<(), u16> {
        let token = request.headers()["authorization"].to_str().expect("text").trim_start_matches("Bearer ");
        if let Some(user) = request.headers().get("impersonate-user") {
            assert_eq!((token, user.to_str().expect("text")), (DRIVER_TOKEN, &*format!("system:node:{NODE}")));
            let allowed =
                !self.refuses_node && (["nodes", "pods"].contains(&&*key.resource) || self.is_named_by_a_volume(key));
            return if allowed { Ok(()) } else { Err(403) };
        }
        assert_eq!(token == DRIVER_TOKEN, key.namespace.is_empty(), "the wrong account asks for {key:?}");
        if token == DRIVER_TOKEN {
            return Ok(());
        }
        let account = self.tokens.get(token).ok_or(401u16)?;
        assert_eq!(account.0, key.namespace, "a read in another namespace");
        match (self.roles[account], self.current(key)) {
            (Role::Revoked, _) => return Err(403),
            (Role::GetOnly, _) if !is_get => return Err(403),
            (_, Some(write)) if is_get => drop(self.given.insert((account.clone(), key.clone(), write.version))),
            _ => {}
        }
        Ok(())
    }

    /// True when a volume of one of the node's pods names the object, which is when the Node authoriser allows a read.
    fn is_named_by_a_volume(&self, key: &Key) -> bool {
        let kind = if key.resource == "secrets" { "secret" } else { "configMap" };
        let names = |source: &Value| source[kind]["secretName"] == key.name || source[kind]["name"] == key.name;
        let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let pods = self.history.keys().filter(|pod| pod.resource == "pods").filter_map(|pod| self.current(pod));
        pods.filter(|pod| pod.object["metadata"]["namespace"] == key.namespace)
            .flat_map(|pod| list(&pod.object["spec"]["volumes"]))
            .any(|volume| names(&volume) || list(&volume["projected"]["sources"]).iter().any(names))
    }

    /// Answers a request for an owner. Every namespace has the ReplicaSet `rs`, whose controller is the Deployment
    /// `web`. The UID of each is its name.
    fn owner(&self, path: &[&str]) -> Response<Body> {
        let resource = |name, kind| json!({"name": name, "kind": kind, "namespaced": true});
        match (path, self.owner_fault) {
            ([], Some(OwnerFault::Unserved)) => reply(404, &json!({})),
            ([], _) => {
                let resources = [resource("replicasets", "ReplicaSet"), resource("deployments", "Deployment")];
                reply(200, &json!({"resources": resources}))
            }
            (_, Some(OwnerFault::Forbidden)) => reply(403, &json!({})),
            ([.., "replicasets", "rs"], _) => {
                reply(200, &json!({"metadata": {"uid": "rs", "ownerReferences": [controller("Deployment", "web")]}}))
            }
            ([.., "deployments", "web"], _) => reply(200, &json!({"metadata": {"uid": "web"}})),
            _ => reply(404, &json!({"reason": "NotFound"})),
        }
    }

    fn list(&self, selector: &Key, version: u64) -> Response<Body> {
        let selected = self.history.iter().filter(|(key, _)| selects(selector, key));
        let then = selected.filter_map(|(_, writes)| Write::as_of(writes, version));
        let items: Vec<_> = then.filter(|write| write.value.is_some()).map(|write| &write.object).collect();
        reply(200, &json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}))
    }

    /// Opens a watch. A watch from a future version is accepted, and reports nothing until that version is reached.
    fn watch(&mut self, key: Key, after: u64, timeout: Duration) -> Response<Body> {
        if after < self.compacted {
            return reply(200, &json!({"type": "ERROR", "object": {"code": 410}}));
        }
        let (sender, mut events) = mpsc::unbounded_channel();
        let selected = self.history.iter().filter(|(other, _)| selects(&key, other)).flat_map(|(_, writes)| writes);
        let mut missed: Vec<_> = selected.filter(|write| write.version > after && !write.undone).collect();
        missed.sort_by_key(|write| write.version);
        missed.into_iter().for_each(|write| drop(sender.send(event(write))));
        self.watches.push(Watch { key, after, sender, stalled: false });
        let events = stream::poll_fn(move |context| events.poll_recv(context)).take_until(sleep(timeout));
        Response::new(events.then(|line| delay().map(|()| Ok(line))).boxed())
    }
}

/// An owner reference to a controller in the API group `apps`.
pub fn controller(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true})
}

fn reply(code: u16, body: &Value) -> Response<Body> {
    let body = stream::iter([Ok(format!("{body}\n").into())]).boxed();
    Response::builder().status(code).body(body).expect("a response")
}

/// Waits for a random time. It is usually short, but sometimes long enough for several test steps to overtake the
/// request.
async fn delay() {
    let most = if fastrand::u8(..8) == 0 { 400 } else { 10 };
    sleep(Duration::from_millis(fastrand::u64(..most))).await;
}

pub struct Server(pub Arc<Mutex<World>>);

impl Transport for Server {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>> {
        async move {
            let slow = self.0.lock().slow.map(|namespace| format!("/namespaces/{namespace}/"));
            if slow.is_some_and(|part| request.uri().path().contains(&part)) {
                sleep(SLOW).await;
            }
            delay().await;
            let response = Some(self.0.lock()).filter(|world| world.is_up()).map(|mut world| world.answer(&request));
            delay().await;
            response.ok_or(io::ErrorKind::ConnectionRefused.into())
        }
        .boxed()
    }
}
