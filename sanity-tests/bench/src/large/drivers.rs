//! Answers `holders` for the drivers of all simulated nodes, and says that every pod has an old value.
//!
//! The API server forwards each question to this server as it would to kubelet: over TLS, as a WebSocket with the
//! protocol `v4.channel.k8s.io`. The first byte of each message is its channel: 0 for data, and 1 for errors.

use std::collections::HashMap;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use sanity_tests::{TlsFront, Value, api, json, node};
use tungstenite::handshake::server::{Request, Response};

/// The version of the protocol between the commands and the driver.
const PROTOCOL: u32 = 3;

/// The namespace of each pod, by the pod's UID.
type Pods = Mutex<HashMap<String, String>>;

pub struct Drivers {
    front: TlsFront,
    pods: Arc<Pods>,
}

impl Drivers {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("listen");
        let [certificate, key] = ["crt", "key"].map(|it| format!("{}/pki/api.{it}", node::state().display()));
        let front = TlsFront::start(&certificate, &key, listener.local_addr().expect("an address").port());
        let drivers = Self { front, pods: Arc::default() };
        let pods = drivers.pods.clone();
        thread::spawn(move || {
            for (stream, pods) in listener.incoming().flatten().zip(std::iter::repeat(pods)) {
                thread::spawn(move || serve(stream, &pods));
            }
        });
        drivers
    }

    /// The port that the simulated nodes advertise as their kubelet's port.
    pub fn port(&self) -> u16 {
        self.front.port
    }

    pub fn add_pod(&self, uid: String, namespace: &str) {
        self.pods.lock().insert(uid, namespace.to_owned());
    }
}

fn serve(stream: TcpStream, pods: &Pods) {
    stream.set_nodelay(true).expect("set an option of a socket");
    let mut port = 0u16;
    let accept = |request: &Request, mut response: Response| {
        port = request.uri().query().and_then(|query| query.rsplit('=').next()?.parse().ok()).expect("a port");
        response.headers_mut().insert("sec-websocket-protocol", "v4.channel.k8s.io".parse().expect("a header"));
        Ok(response)
    };
    let mut socket = tungstenite::accept_hdr(stream, accept).expect("a WebSocket");
    for channel in [0, 1] {
        socket.send([&[channel][..], &port.to_le_bytes()].concat().into()).expect("open a channel");
    }
    let mut request = String::new();
    let question = loop {
        request += &String::from_utf8_lossy(&socket.read().expect("read a question").into_data()[1..]);
        if let Some(question) = request.split_once("\r\n\r\n").and_then(|(_, body)| body.parse().ok()) {
            break question;
        }
    };
    let body = answer(&question, pods).to_string();
    let response = format!("\0HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    socket.send(response.into_bytes().into()).expect("send an answer");
    while socket.read().is_ok() {}
}

fn answer(question: &Value, pods: &Pods) -> Value {
    let [uids, versions] = ["pods", "versions"].map(|field| question[field].as_array().expect("a list"));
    let finding = |uid: &Value| {
        let namespace = pods.lock().get(&api::text(uid))?.clone();
        let object = &versions.iter().find(|version| version["namespace"] == namespace)?["object"];
        Some(json!({"pod": uid, "container": "main", "object": object, "route": "envFrom", "verdict": "old"}))
    };
    json!({"version": PROTOCOL, "versions": versions, "findings": Vec::from_iter(uids.iter().filter_map(finding))})
}
