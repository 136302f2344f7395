//! Posts Events on pods, at a rate that the API server can handle from every node at once.

use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::DRIVER_NAME;
use downward_csi_model::call::PodIdentity;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::backoff::{Backoff, POLL};
use crate::kube::api::collection;
use crate::kube::{Api, Failure, Query, Verb};
use crate::pacer::Pacer;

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
    pacer: Pacer,
}

impl Events {
    pub fn new(api: Arc<Api>, node: &str) -> Self {
        Self { api, node: node.to_owned(), pacer: Pacer::new(INTERVAL, BURST) }
    }

    /// Posts the Event in a background task, which retries until it succeeds or the returned handle is dropped.
    pub fn post_in_background(self: &Arc<Self>, pod: PodIdentity, event: Event) -> AbortOnDropHandle<()> {
        let events = self.clone();
        let post = async move {
            let mut backoff = Backoff::default();
            while events.post(&pod, &event).await.is_err() {
                sleep(backoff.next(POLL)).await;
            }
        };
        AbortOnDropHandle::new(tokio::spawn(post.in_current_span()))
    }

    /// Makes one attempt to post the Event.
    pub async fn post(&self, pod: &PodIdentity, event: &Event) -> Result<(), Failure> {
        self.pacer.wait(&pod.namespace).await;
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
        let posted = self.api.fetch_own(&Query { body: body.to_string().into(), ..query }).await;
        posted.map(drop).inspect_err(|failure| tracing::debug!(%failure, "cannot post an Event"))
    }
}
