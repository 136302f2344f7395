//! Posts the controller's Events, and logs them.

use std::time::Duration;

use downward_csi_api::Api;
use downward_csi_model::source::Owner;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{self, EventType, Recorder};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::plan::{Actor, Event};

/// The maximum length of an Event's message that the API server accepts.
const MAX_MESSAGE: usize = 1024;
const DEADLINE: Duration = Duration::from_secs(5);
/// Limits how many Events are being posted at once. Each takes a connection, and a controller that has just started
/// posts an Event for every workload that it cannot roll.
static POSTING: Semaphore = Semaphore::const_new(16);

/// Posts the Events in order and in the background, so that they delay no rollout.
pub fn post(api: &Api, namespace: &str, all: Vec<(Owner, Event)>) {
    let (client, namespace) = (api.client.clone(), namespace.to_owned());
    tokio::spawn(async move {
        for (owner, Event { workload, reason, mut message }) in all {
            tracing::info!(namespace, workload, ?reason, "{message}");
            message.truncate(message.floor_char_boundary(MAX_MESSAGE));
            let event = events::Event {
                type_: if reason.is_warning() { EventType::Warning } else { EventType::Normal },
                reason: format!("{reason:?}"),
                note: Some(message),
                action: "Roll".to_owned(),
                secondary: None,
            };
            let [own_namespace, api_version, kind, name, uid] =
                [namespace.clone(), owner.api_version, owner.kind, owner.name, owner.uid].map(Some);
            let regarding =
                ObjectReference { namespace: own_namespace, api_version, kind, name, uid, ..Default::default() };
            // Use a new recorder each time. A recorder that has seen this reason would only count the Event, and drop
            // its message.
            let recorder = Recorder::new(client.clone(), Actor::Controller.field_manager().into());
            let _permit = POSTING.acquire().await;
            if !matches!(timeout(DEADLINE, recorder.publish(&event, &regarding)).await, Ok(Ok(()))) {
                tracing::warn!(namespace, workload, ?reason, "cannot post an Event");
            }
        }
    });
}
