//! Reads the current Secrets and ConfigMaps from the API server, to answer a `holders` question.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::pod::Objects;
use downward_csi_model::protocol::{Doubt, Seen};
use downward_csi_model::source::{Object, ObjectName};
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::cluster::{Answer, Fresh, Identity};
use crate::context::Context;
use crate::kube::Failure;

pub const READ_TIMEOUT: Duration = Duration::from_millis(2500);
const READS_AT_ONCE: usize = 32;

/// The result of reading an object. `Ok(None)` means that the object does not exist.
type Reading = Result<Option<Arc<Object>>, Doubt>;

/// Reads an object with a request that starts no earlier than this call. Opens no watch.
pub async fn read(context: &Context, namespace: &str, name: &ObjectName, identity: &Identity) -> Reading {
    let answer = context.cluster.cache.subscribe(namespace, name, identity, Fresh::Now).first_answer().await;
    let unreadable = |error: String| Doubt::Unreadable { what: name.to_string(), error };
    match answer {
        Answer::Present(cached) => Ok(Some(cached.object.clone())),
        Answer::Absent => Ok(None),
        Answer::Forbidden => Err(Doubt::Forbidden(name.clone())),
        Answer::TooLarge(exceeded) => Err(unreadable(format!("it is {exceeded}"))),
        Answer::Failed(Failure::Unauthorized) if identity.lacks_token() => Err(Doubt::NoToken),
        Answer::Failed(failure) => Err(unreadable(failure.to_string())),
    }
}

/// Objects read with the node's identity, by namespace and name. Each is read once, however many pods use it.
pub struct NodeReadings(BTreeMap<(String, ObjectName), Reading>);

impl NodeReadings {
    pub async fn read(context: &Context, wanted: BTreeSet<(String, ObjectName)>) -> Self {
        let deadline = Instant::now() + READ_TIMEOUT;
        let read_one = |key: (String, ObjectName)| async move {
            let reading = timeout_at(deadline, read(context, &key.0, &key.1, &Identity::of_node())).await;
            (key, reading.unwrap_or(Err(Doubt::ApiSlow)))
        };
        Self(stream::iter(wanted).map(read_one).buffer_unordered(READS_AT_ONCE).collect().await)
    }

    /// Returns the objects in `names` that exist. Fails if any of them was not read successfully.
    pub fn get<'a>(&self, namespace: &str, names: impl IntoIterator<Item = &'a ObjectName>) -> Result<Objects, Doubt> {
        let mut objects = Objects::new();
        for name in names {
            let reading = self.0.get(&(namespace.to_owned(), name.clone())).ok_or(Doubt::ApiSlow)?;
            objects.extend(reading.clone()?.map(|object| (name.clone(), object)));
        }
        Ok(objects)
    }

    pub fn versions(&self) -> impl Iterator<Item = Seen> {
        self.0.iter().filter_map(|((namespace, object), reading)| {
            let version = reading.as_ref().ok()?.as_ref().map(|object| object.version.clone());
            Some(Seen { namespace: namespace.clone(), object: object.clone(), version })
        })
    }
}
