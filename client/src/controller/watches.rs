//! Watches every pod, and the labelled namespaces. Of the pods, it keeps only those that are behind.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use downward_csi_model::change::settings::ON_CHANGE;
use downward_csi_model::change::{OnChange, Report};
use downward_csi_model::pod::Pod;
use downward_csi_model::source::Owner;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::{ObjectMeta, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::cluster::Member;
use super::record::Subject;

/// A page of the first list is all in memory at once.
const PAGE: u32 = 100;

/// A pod that is behind.
#[derive(Debug, PartialEq)]
pub struct Laggard {
    /// Its controller, or else the pod itself.
    pub owner: Subject,
    pub member: Member,
    on_change: Option<OnChange>,
}

/// By UID or by name. `None` until the first list.
type Mirror<T> = watch::Receiver<Option<BTreeMap<String, T>>>;

pub struct Watches {
    pods: Mirror<Arc<Laggard>>,
    namespaces: Mirror<OnChange>,
    changes: watch::Sender<()>,
}

impl Watches {
    pub fn start(client: Client) -> Self {
        let changes = watch::Sender::new(());
        let config = watcher::Config::default().page_size(PAGE);
        let running = config.clone().fields("status.phase!=Succeeded,status.phase!=Failed");
        let of_pod = |pod: Watched| (pod.metadata.uid.unwrap_or_default(), pod.laggard);
        let of_namespace =
            |it: PartialObjectMeta<Namespace>| (it.name_any(), OnChange::of_label(it.labels().get(ON_CHANGE)));
        Self {
            pods: mirror(Api::all(client.clone()), running, of_pod, changes.clone()),
            namespaces: mirror(Api::all(client), config.labels(ON_CHANGE), of_namespace, changes.clone()),
            changes,
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// The pods that are behind and have asked to be rolled. The first call waits for both lists.
    pub async fn behind(&self) -> Vec<Arc<Laggard>> {
        // The tasks that hold the senders never end.
        drop(self.pods.clone().wait_for(Option::is_some).await);
        drop(self.namespaces.clone().wait_for(Option::is_some).await);
        let (pods, namespaces) = (self.pods.borrow(), self.namespaces.borrow());
        let labels: HashMap<_, _> = namespaces.iter().flatten().collect();
        let wants_rolling = |pod: &&Arc<Laggard>| {
            OnChange::decide(pod.on_change, labels.get(&pod.owner.namespace).map(|label| **label)) == OnChange::Roll
        };
        pods.iter().flat_map(BTreeMap::values).filter(wants_rolling).cloned().collect()
    }
}

/// `keep` gives an object's key, and what to keep of it.
fn mirror<K, T>(
    api: Api<K>,
    config: watcher::Config,
    keep: fn(K) -> (String, Option<T>),
    changes: watch::Sender<()>,
) -> Mirror<T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq + Send + Sync + 'static,
{
    let (sender, mirror) = watch::channel(None);
    let set = |all: &mut BTreeMap<String, T>, (key, kept): (String, Option<T>)| match kept {
        Some(kept) => all.insert(key, kept.clone()) != Some(kept),
        None => all.remove(&key).is_some(),
    };
    tokio::spawn(async move {
        let mut events = pin!(watcher(api, config).default_backoff());
        let mut listed = BTreeMap::new();
        while let Some(event) = events.next().await {
            let is_news = sender.send_if_modified(|all| {
                match event {
                    Ok(Event::Apply(object)) => return set(all.get_or_insert_default(), keep(object)),
                    Ok(Event::Delete(object)) => return set(all.get_or_insert_default(), (keep(object).0, None)),
                    Ok(Event::InitDone) => {
                        *all = Some(std::mem::take(&mut listed));
                        return true;
                    }
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => _ = set(&mut listed, keep(object)),
                    Err(error) => tracing::warn!(cause = describe(&error), "cannot watch; trying again"),
                }
                false
            });
            changes.send_if_modified(|()| is_news);
        }
    });
    mirror
}

/// A parser's message could quote a pod's variable, so it is left out.
fn describe(error: &watcher::Error) -> String {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    if causes.any(|cause| cause.is::<serde_json::Error>()) {
        "an answer cannot be read".into()
    } else {
        error.to_string()
    }
}

/// As much of a pod as kube's watcher and the controller need.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Pod")]
struct Watched {
    metadata: ObjectMeta,
    laggard: Option<Arc<Laggard>>,
}

impl From<Pod> for Watched {
    fn from(pod: Pod) -> Self {
        let own = &pod.metadata;
        let is_behind = own.deletion_timestamp.is_none() && Report::of(&pod).is_some_and(|it| it.is_behind());
        let laggard = is_behind.then(|| {
            let (name, uid) = (own.name.clone(), own.uid.clone());
            let itself = Owner { api_version: "v1".to_owned(), kind: "Pod".to_owned(), name, uid };
            Arc::new(Laggard {
                owner: Subject { namespace: own.namespace.clone(), owner: own.controller().cloned().unwrap_or(itself) },
                member: Member::of(&pod),
                on_change: OnChange::of_label(own.labels.get(ON_CHANGE)),
            })
        });
        let [name, uid, resource_version] = [&own.name, &own.uid, &own.resource_version].map(|it| Some(it.clone()));
        Self { metadata: ObjectMeta { name, uid, resource_version, ..ObjectMeta::default() }, laggard }
    }
}

impl Resource for Watched {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
