//! An API server on the loopback. Its namespace `shop` has the Secret `db`, and one pod with that in a variable. No
//! driver is installed.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::{BINARY, Outcome};

pub const SECRET: &str = "/api/v1/namespaces/shop/secrets/db";
pub const PODS: &str = "/api/v1/namespaces/shop/pods";
/// A stand-in for a secret value, used wherever the API can hold one.
pub const VALUE: &str = "hunter2";

pub enum Reply {
    Json(Value),
    /// A `Status` with this code, reason and message.
    Failure(u16, &'static str, &'static str),
    Text(u16, String),
    Never,
}

pub struct Server {
    directory: tempfile::TempDir,
    _runtime: tokio::runtime::Runtime,
}

pub fn secret(resource_version: usize) -> Reply {
    Reply::Json(json!({"metadata": {
        "uid": "s1", "resourceVersion": resource_version.to_string(), "creationTimestamp": "2026-01-01T12:00:00Z",
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": VALUE},
    }}))
}

/// A pod whose container started before the Secret was made.
pub fn pod(name: &str) -> Value {
    let env = json!([{"name": "A", "value": VALUE}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "db"}}}]);
    let state = json!({"running": {"startedAt": "2026-01-01T11:00:00Z"}});
    json!({
        "metadata": {"name": name, "uid": name, "namespace": "shop"},
        "spec": {"nodeName": name, "containers": [{"name": "main", "env": env}]},
        "status": {"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]},
    })
}

pub fn list(items: impl IntoIterator<Item = Value>) -> Reply {
    Reply::Json(json!({"metadata": {}, "items": Vec::from_iter(items)}))
}

fn usual(request: &Request) -> Reply {
    match request.uri().path() {
        SECRET => secret(1),
        PODS => list([pod("web")]),
        "/api/v1/namespaces/downward-csi/pods" => list([]),
        _ => Reply::Failure(404, "NotFound", "not found"),
    }
}

async fn respond(reply: Reply) -> (StatusCode, String) {
    let (code, body) = match reply {
        Reply::Json(body) => (200, body.to_string()),
        Reply::Failure(code, reason, message) => {
            (code, json!({"status": "Failure", "code": code, "reason": reason, "message": message}).to_string())
        }
        Reply::Text(code, body) => (code, body),
        Reply::Never => std::future::pending().await,
    };
    (StatusCode::from_u16(code).unwrap(), body)
}

impl Server {
    /// Starts the server. `script` returns the reply to a request, or `None` for the default reply.
    pub fn start(script: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "shop",
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "users": [{"name": "u", "user": {}}],
            "contexts": [
                {"name": "shop", "context": {"cluster": "c", "user": "u", "namespace": "shop"}},
                {"name": "bare", "context": {"cluster": "c", "user": "u"}},
            ],
        });
        let script = Arc::new(script);
        let handler = move |request: Request| respond(script(&request).unwrap_or_else(|| usual(&request)));
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        let server = Self { directory: tempfile::tempdir().unwrap(), _runtime: runtime };
        std::fs::create_dir(server.file(".kube")).unwrap();
        std::fs::write(server.kubeconfig(), config.to_string()).unwrap();
        server
    }

    /// A path in the home directory of the commands.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.file(".kube/config")
    }

    /// The binary with these words as its arguments, and with this server in `~/.kube/config`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(line.split(' ')).env_clear().env("HOME", self.directory.path()).current_dir(self.directory.path());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }
}
