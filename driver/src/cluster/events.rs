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
}

impl Events {
    pub fn new(api: Arc<Api>, node: &str) -> Self {
        Self { api, node: node.to_owned(), limit: Mutex::new(RateLimit::new(INTERVAL, BURST)) }
    }

    pub async fn post(&self, pod: &PodIdentity, event: &Event) -> Result<(), Failure> {
        sleep(self.book_turn()).await;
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

    fn book_turn(&self) -> Duration {
        let mut limit = self.limit.lock();
        let delay = limit.delay();
        limit.spend();
        delay
    }
}
