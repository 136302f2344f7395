//! Requests to the API server as the cluster's administrator, by URL path and in JSON. Running kubectl would cost far
//! more CPU for each call.

use std::sync::LazyLock;

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

use super::paths::state;
use crate::support::wait::{block_on, patience};

static CLIENT: LazyLock<kube::Client> = LazyLock::new(|| client(|_| {}));

/// The administrator's client, which the functions in this module use.
pub fn administrator() -> kube::Client {
    CLIENT.clone()
}

/// A client with no credentials of its own.
pub(crate) fn anonymous() -> kube::Client {
    client(|config| config.auth_info = Default::default())
}

fn client(adjust: impl FnOnce(&mut kube::Config)) -> kube::Client {
    let file = kube::config::Kubeconfig::read_from(state().join("admin.kubeconfig")).expect("read a kubeconfig");
    block_on(async {
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.expect("a kubeconfig");
        config.default_retry = false;
        adjust(&mut config);
        kube::Client::try_from(config).expect("make a client")
    })
}

/// A failed request. `code` is 0 if there was no answer.
#[derive(Debug)]
pub struct Error {
    pub code: u16,
    pub message: String,
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.message, self.code)
    }
}

/// Sends one request. A `PATCH` is a merge patch, and an answer that is not JSON comes back as a string.
pub fn request(method: &str, path: &str, body: &Value) -> Result<Value, Error> {
    let client = &*CLIENT;
    let request = http::Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", if method == "PATCH" { "application/merge-patch+json" } else { "application/json" })
        .body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() })
        .expect("a valid request");
    match block_on(async { tokio::time::timeout(patience(), client.request_text(request)).await }) {
        Ok(Ok(text)) => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
        Ok(Err(kube::Error::Api(status))) => Err(Error { code: status.code, message: status.message }),
        Ok(Err(error)) => Err(Error { code: 0, message: error.to_string() }),
        Err(elapsed) => Err(Error { code: 0, message: elapsed.to_string() }),
    }
}

#[track_caller]
fn must(method: &str, path: &str, body: &Value) -> Value {
    match request(method, path, body) {
        Ok(value) => value,
        Err(error) => panic!("{method} {path}: {error}"),
    }
}

#[track_caller]
pub fn get(path: &str) -> Value {
    must("GET", path, &Value::Null)
}

/// The object, or `None` if it does not exist.
#[track_caller]
pub fn find(path: &str) -> Option<Value> {
    match request("GET", path, &Value::Null) {
        Ok(object) => Some(object),
        Err(Error { code: 404, .. }) => None,
        Err(error) => panic!("GET {path}: {error}"),
    }
}

#[track_caller]
pub fn list(path: &str) -> Vec<Value> {
    serde_json::from_value(get(path)["items"].take()).unwrap_or_default()
}

#[track_caller]
pub fn create(collection: &str, object: &Value) -> Value {
    must("POST", collection, object)
}

#[track_caller]
pub fn patch(path: &str, patch: &Value) -> Value {
    must("PATCH", path, patch)
}

#[track_caller]
pub fn delete(path: &str) {
    must("DELETE", path, &Value::Null);
}

/// Creates the object, or replaces the existing object.
#[track_caller]
pub fn put(collection: &str, object: &Value) -> Value {
    let path = format!("{collection}/{}", text(&object["metadata"]["name"]));
    match request("PUT", &path, object) {
        Ok(object) => object,
        Err(Error { code: 404, .. }) => create(collection, object),
        Err(error) => panic!("PUT {path}: {error}"),
    }
}

/// Watches one object, and yields its events (`type`, `object`) from now on. The watch is open when this returns.
pub fn watch(collection: &str, name: &str) -> impl Iterator<Item = Value> + Send + use<> {
    let selected = format!("{collection}?fieldSelector=metadata.name%3D{name}");
    let version = text(&get(&selected)["metadata"]["resourceVersion"]);
    open_watch(&format!("{selected}&watch=1&resourceVersion={version}")).expect("open a watch")
}

/// Opens a watch at this URL path and query, and yields its events until the API server ends it.
pub fn open_watch(path: &str) -> kube::Result<impl Iterator<Item = Value> + Send + use<>> {
    let request = http::Request::get(path).body(Vec::new()).expect("a valid request");
    let mut lines = Box::pin(block_on(CLIENT.request_stream(request))?.lines());
    Ok(std::iter::from_fn(move || serde_json::from_str(&block_on(lines.next())?.ok()?).ok()))
}

/// Requests a token for the service account that is valid for an hour. If `pod` (a name and a UID) is given, the token
/// is bound to that pod.
pub fn token(namespace: &str, account: &str, pod: Option<(&str, &str)>) -> String {
    let bound = pod.map(|(name, uid)| json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}));
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    text(&create(&path, &json!({"spec": {"expirationSeconds": 3600, "boundObjectRef": bound}}))["status"]["token"])
}

/// True if the API server still accepts the token.
pub fn accepts(token: &str) -> bool {
    let request = http::Request::get("/api").header("authorization", format!("Bearer {token}")).body(Vec::new().into());
    block_on(anonymous().send(request.expect("a valid request"))).expect("an answer").status() != 401
}

/// What `kubectl auth can-i` would say for a service account. `action` holds `verb`, `resource` and so on.
pub fn can(namespace: &str, account: &str, action: &Value) -> bool {
    let spec = json!({
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
        "resourceAttributes": action,
    });
    create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &json!({"spec": spec}))["status"]["allowed"] == true
}

/// The text of a JSON string. Panics on any other type of value.
#[track_caller]
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => panic!("expected a string, found {other}"),
    }
}
