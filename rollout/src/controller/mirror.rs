//! Keeps a compact copy of every object of one kind, using a list followed by a watch.
//!
//! kube's watcher resumes a broken watch from its last version. After a restore of etcd, the API server accepts such a
//! watch and sends nothing. So this module resumes only a watch that ran until its timeout, and otherwise lists again.

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail};
use downward_csi_api::{Api, Partial, Permission, collection};
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::api::{ListParams, WatchParams};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

/// The timeout that is requested for a watch, and the tolerance for when the API server actually ends it.
const WATCH: Duration = Duration::from_secs(290);
const WATCH_SLACK: Duration = Duration::from_secs(20);
/// The number of objects in one page of a list. A whole page is held in memory at once.
const PAGE: u32 = 200;
/// The first and the longest pause after a failure.
const BACKOFF: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(8)];

/// The objects to mirror.
pub struct Source {
    /// The start of the path, such as `apis/apps/v1`.
    pub api: &'static str,
    pub resource: &'static str,
    pub labels: Option<&'static str>,
    pub fields: Option<&'static str>,
    pub is_metadata_only: bool,
}

/// What has changed in a mirror.
pub enum News<'a> {
    /// One object has changed. `namespace` is empty for a cluster-scoped kind.
    Object { namespace: &'a str, name: &'a str },
    /// A list has finished, so any object may have changed.
    Listed,
}

/// Each object's `resourceVersion` and compact copy, by namespace and name.
type Objects<T> = HashMap<String, BTreeMap<String, (u128, T)>>;

pub struct Mirror<T>(Mutex<State<T>>);

struct State<T> {
    objects: Objects<T>,
    /// False from a failure until the next list has ended.
    is_current: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Key {
    namespace: String,
    name: String,
    resource_version: String,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self(Mutex::new(State { objects: HashMap::new(), is_current: false }))
    }
}

impl<T: Clone + PartialEq> Mirror<T> {
    pub fn is_current(&self) -> bool {
        self.0.lock().is_current
    }

    /// The namespaces that have an object.
    pub fn namespaces(&self) -> Vec<String> {
        self.0.lock().objects.keys().cloned().collect()
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<T> {
        Some(self.0.lock().objects.get(namespace)?.get(name)?.1.clone())
    }

    pub fn all(&self, namespace: &str) -> Vec<T> {
        self.0.lock().objects.get(namespace).into_iter().flatten().map(|(_, (_, kept))| kept.clone()).collect()
    }

    pub fn any(&self, namespace: &str, holds: impl Fn(&T) -> bool) -> bool {
        self.0.lock().objects.get(namespace).into_iter().flatten().any(|(_, (_, kept))| holds(kept))
    }

    /// Stores or removes an object, unless the mirror has a later version. Returns true if what is kept has changed.
    pub fn set(&self, namespace: &str, name: &str, version: &str, kept: Option<T>) -> bool {
        set(&mut self.0.lock().objects, namespace, name, version, kept)
    }

    /// Lists and watches the objects forever. `keep` parses an object, and returns `None` if it should not be stored.
    pub async fn follow(
        &self,
        api: &Api,
        source: Source,
        keep: impl Fn(&str) -> serde_json::Result<Option<T>>,
        tell: impl Fn(News),
    ) {
        // One object that cannot be read must not stop the others. A parser's message could quote a value, so none is logged.
        let read = |key: &Key, json: &str| {
            let Key { namespace, name, .. } = key;
            keep(json)
                .inspect_err(|_| tracing::warn!(source.resource, namespace, name, "cannot read an object"))
                .ok()?
        };
        let mut pause = BACKOFF[0];
        loop {
            let began = Instant::now();
            let Err(error) = self.list_and_watch(api, &source, &read, &tell).await;
            self.0.lock().is_current = false;
            tracing::warn!(source.resource, "cannot watch, and will list again: {error:#}");
            pause = if began.elapsed() > BACKOFF[1] * 4 { BACKOFF[0] } else { (pause * 2).min(BACKOFF[1]) };
            sleep(pause).await;
        }
    }

    async fn list_and_watch(
        &self,
        api: &Api,
        source: &Source,
        read: &impl Fn(&Key, &str) -> Option<T>,
        tell: &impl Fn(News),
    ) -> anyhow::Result<std::convert::Infallible> {
        let (requests, needs) =
            (collection(source.api, None, source.resource), Permission::new("list,watch", source.resource, None));
        let (label_selector, field_selector) = (source.labels.map(str::to_owned), source.fields.map(str::to_owned));

        let mut objects = HashMap::new();
        let take = |page: Vec<Box<RawValue>>| {
            for (key, json) in page.iter().filter_map(|json| Some((key(json)?, json.get()))) {
                set(&mut objects, &key.namespace, &key.name, &key.resource_version, read(&key, json));
            }
        };
        let params = ListParams { label_selector, field_selector, limit: Some(PAGE), ..ListParams::default() };
        let list = |params: &ListParams| {
            if source.is_metadata_only { requests.list_metadata(params) } else { requests.list(params) }
        };
        let mut version = api.pages(params.clone(), list, &needs, take).await?;
        *self.0.lock() = State { objects, is_current: true };
        tell(News::Listed);

        let ListParams { label_selector, field_selector, .. } = params;
        let params = WatchParams {
            label_selector,
            field_selector,
            timeout: WATCH.as_secs().try_into().ok(),
            ..WatchParams::default()
        };
        loop {
            let opened = Instant::now();
            let request = match source.is_metadata_only {
                true => requests.watch_metadata(&params, &version)?,
                false => requests.watch(&params, &version)?,
            };
            let watch = async {
                let body = api.client.request_stream(request).await.map_err(|error| api.explain(&error, &needs))?;
                let mut lines = pin!(body.lines());
                while let Some(line) = lines.try_next().await? {
                    let event: WatchEvent = serde_json::from_str(&line).ok().context("an event cannot be read")?;
                    let key = key(event.object).filter(|_| event.r#type != "ERROR").context("the watch has expired")?;
                    let kept = ["ADDED", "MODIFIED"].contains(&event.r#type).then(|| read(&key, event.object.get()));
                    if event.r#type != "BOOKMARK"
                        && self.set(&key.namespace, &key.name, &key.resource_version, kept.flatten())
                    {
                        tell(News::Object { namespace: &key.namespace, name: &key.name });
                    }
                    version = key.resource_version;
                }
                anyhow::Ok(())
            };
            timeout(WATCH + WATCH_SLACK, watch).await.context("the watch has stalled")??;
            if opened.elapsed() + WATCH_SLACK < WATCH {
                bail!("the watch has ended early");
            }
        }
    }
}

fn key(json: &RawValue) -> Option<Key> {
    serde_json::from_str::<Partial<Key>>(json.get()).ok().map(|object| object.metadata)
}

fn set<T: PartialEq>(objects: &mut Objects<T>, namespace: &str, name: &str, version: &str, kept: Option<T>) -> bool {
    let version = version.parse().unwrap_or(u128::MAX);
    let earlier = objects.get(namespace).and_then(|objects| objects.get(name));
    if earlier.is_some_and(|(own, _)| *own > version) {
        return false;
    }
    let has_changed = earlier.map(|(_, kept)| kept) != kept.as_ref();
    match (kept, objects.get_mut(namespace)) {
        (Some(kept), Some(all)) => _ = all.insert(name.to_owned(), (version, kept)),
        (Some(kept), None) => _ = objects.insert(namespace.to_owned(), [(name.to_owned(), (version, kept))].into()),
        (None, Some(all)) => {
            all.remove(name);
            if all.is_empty() {
                objects.remove(namespace);
            }
        }
        (None, None) => {}
    }
    has_changed
}
