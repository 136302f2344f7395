//! Posts Events on pods, at a pace that the API server can bear from every node at once.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::api::{Api, Failure, Query, Verb, collection};
use crate::DRIVER_NAME;
use crate::backoff::RateLimit;
use crate::request::PodIdentity;
use crate::turns::{Places, Turns};

const INTERVAL: Duration = Duration::from_millis(100);
const BURST: u32 = 25;
/// The API server's limit for the message of an Event in `events.k8s.io`.
const MAX_MESSAGE: usize = 1024;

pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

pub struct Events {
    api: Arc<Api>,
    node: String,
    limit: Mutex<RateLimit>,
    /// Decides whose Event gets the limit's next place.
    turns: Turns,
}

impl Events {
    pub fn new(api: Arc<Api>, node: &str) -> Self {
        let turns = Turns::new(Places { total: 1, per_namespace: 1, one_guaranteed: false });
        Self { api, node: node.to_owned(), limit: Mutex::new(RateLimit::new(INTERVAL, BURST)), turns }
    }

    pub async fn post(&self, pod: &PodIdentity, event: &Event) -> Result<(), Failure> {
        self.wait_for_turn(&pod.namespace).await;
        let now = Timestamp::now();
        let time = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let prefix = pod.name[..pod.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{prefix}.{:x}", now.as_nanosecond())},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message[..event.message.floor_char_boundary(MAX_MESSAGE)],
            "source": {"component": DRIVER_NAME, "host": self.node},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let query = Query::new(Verb::Create, "events", collection(&pod.namespace, "events"));
        self.api.fetch_own(&Query { body: body.to_string().into(), ..query }).await.map(drop)
    }

    async fn wait_for_turn(&self, namespace: &str) {
        let _turn = self.turns.take(namespace).await;
        let delay = self.limit.lock().delay();
        sleep(delay).await;
        self.limit.lock().spend();
    }
}
