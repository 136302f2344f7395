//! Reads a pod's chain of controlling owners up to the top owner, with the driver's own service account.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::source::{self, Chain, ChainBreak, Owner, controller};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::kube::api::{escape, parse};
use crate::kube::{Api, Failure, Partial, Query, Verb};

const MAX_DEPTH: usize = 16;
/// How long a response is cached, so that the other pods of a rollout can reuse it.
const KEEP: Duration = Duration::from_secs(30);
/// The capacity of the `completions` channel. A volume that falls further behind than this reads its chain again.
const COMPLETIONS: usize = 64;

pub struct Owners {
    api: Arc<Api>,
    discovery: Lookups<Arc<Vec<Resource>>>,
    objects: Lookups<Found>,
    /// Broadcasts a pod's UID whenever its chain of owners has been read all the way to the top.
    completions: broadcast::Sender<String>,
}

#[derive(Clone)]
struct Found {
    uid: String,
    controller: Option<Owner>,
}

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Clone, Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

/// The result of reading a pod's chain of owners.
pub struct ChainReading {
    pub chain: Chain,
    /// True if the chain ends at an owner that the driver may not read, or whose kind is not served. Either can be
    /// temporary, because an API server that is starting gives both responses for owners that it will soon return.
    pub in_doubt: bool,
}

/// The result of looking up one owner.
enum Step {
    /// The owner exists. The value is its own controller, if it has one.
    Up(Option<Owner>),
    /// The chain is broken at this owner, for this reason.
    Ends(&'static str),
    Unserved,
    /// The driver may not read the owner. The value is the RBAC rule that would allow it, if the resource is known.
    Forbidden(Option<String>),
}

impl Owners {
    pub fn new(api: Arc<Api>) -> Self {
        Self {
            api,
            discovery: Lookups::default(),
            objects: Lookups::default(),
            completions: broadcast::Sender::new(COMPLETIONS),
        }
    }

    /// Returns a receiver for the UID of each pod whose chain of owners is read to the top from now on.
    pub fn completions(&self) -> broadcast::Receiver<String> {
        self.completions.subscribe()
    }

    /// Reads the pod's chain of owners, and reuses only responses to requests that started at or after `since`. If the
    /// API server fails, this returns an error rather than a shortened chain.
    pub async fn chain(&self, namespace: &str, pod: &source::Pod, since: Instant) -> Result<ChainReading, Failure> {
        let mut items = Vec::<Owner>::new();
        let mut next = controller(&pod.owner_references).map(|reference| reference.owner.clone());
        while let Some(owner) = next {
            let step = if owner.uid == pod.version.uid || items.iter().any(|item| item.uid == owner.uid) {
                Step::Ends("closes a cycle")
            } else if items.len() == MAX_DEPTH {
                Step::Ends("is more than 16 owners above the pod")
            } else {
                items.push(owner.clone());
                self.step(namespace, &owner, since).await?
            };
            let forbidden = matches!(step, Step::Forbidden(_));
            let rule = if let Step::Forbidden(rule) = &step { rule.clone() } else { None };
            let in_doubt = forbidden || matches!(step, Step::Unserved);
            let cause = match step {
                Step::Up(above) => {
                    next = above;
                    continue;
                }
                Step::Ends(cause) => cause,
                Step::Unserved => "is of a kind that the API server does not serve",
                Step::Forbidden(_) => "is forbidden to the driver: allow its kind in the chart's owners.extraRules",
            };
            let reason = format!("{:.64} {:?} {cause}", owner.kind.escape_debug().to_string(), clip(&owner.name));
            return Ok(ChainReading {
                chain: Chain { items, broken: Some(ChainBreak { reason, forbidden, rule }) },
                in_doubt,
            });
        }
        drop(self.completions.send(pod.version.uid.clone()));
        Ok(ChainReading { chain: Chain { items, broken: None }, in_doubt: false })
    }

    async fn step(&self, namespace: &str, owner: &Owner, since: Instant) -> Result<Step, Failure> {
        let Some(group) = group_path(&owner.api_version).filter(|_| is_path_part(&owner.name)) else {
            return Ok(Step::Ends("has a malformed name or apiVersion"));
        };
        // Wait for the namespace's turn before taking the lookup's lock. Otherwise this would hold the lock while it
        // waits, and block other namespaces that need the same discovery response.
        let _turn = self.api.turn_to_read(namespace).await;
        let resource = match self.resource(&group, owner, since).await {
            Ok(Some(resource)) => resource,
            Ok(None) => return Ok(Step::Unserved),
            Err(Failure::Forbidden) => return Ok(Step::Forbidden(None)),
            Err(failure) => return Err(failure),
        };
        match self.find(&resource.path(&group, namespace), owner, since).await {
            Ok(found) if found.uid == owner.uid => Ok(Step::Up(found.controller)),
            Ok(_) => Ok(Step::Ends("was replaced by another of that name")),
            Err(Failure::NotFound) => Ok(Step::Ends("does not exist")),
            Err(Failure::Forbidden) => Ok(Step::Forbidden(Some(resource.rule(&owner.api_version)))),
            Err(failure) => Err(failure),
        }
    }

    /// The path of the collection that holds the owner. Returns `None` if the API server does not serve its kind.
    pub async fn collection(&self, namespace: &str, owner: &Owner, since: Instant) -> Result<Option<String>, Failure> {
        let Some(group) = group_path(&owner.api_version) else { return Ok(None) };
        let _turn = self.api.turn_to_read(namespace).await;
        Ok(self.resource(&group, owner, since).await?.map(|resource| resource.path(&group, namespace)))
    }

    async fn resource(&self, group: &str, owner: &Owner, since: Instant) -> Result<Option<Resource>, Failure> {
        let query = Query::new(Verb::Get, Query::DISCOVERY, group.to_owned());
        let read = |body: &[u8]| Ok(Arc::new(parse::<Resources>(body)?.resources));
        let resources = match self.discovery.get(&self.api, query, since, read).await {
            Err(Failure::NotFound) => return Ok(None),
            resources => resources?,
        };
        // A name with a slash is a subresource.
        Ok(resources.iter().find(|resource| resource.kind == owner.kind && !resource.name.contains('/')).cloned())
    }

    async fn find(&self, collection: &str, owner: &Owner, since: Instant) -> Result<Found, Failure> {
        let uri = format!("{collection}/{}", escape(&owner.name));
        let read = |body: &[u8]| {
            let Partial { metadata } = parse(body)?;
            let controller = controller(&metadata.owner_references).map(|reference| reference.owner.clone());
            Ok(Found { uid: metadata.uid, controller })
        };
        self.objects.get(&self.api, Query::new(Verb::Get, "owners", uri).metadata_only(), since, read).await
    }
}

impl Resource {
    fn path(&self, group_path: &str, namespace: &str) -> String {
        let scope = if self.namespaced { format!("/namespaces/{}", escape(namespace)) } else { String::new() };
        format!("{group_path}{scope}/{}", escape(&self.name))
    }

    /// Returns the entry for the chart's `owners.extraRules` that allows the driver to read this resource.
    fn rule(&self, api_version: &str) -> String {
        let group = api_version.split_once('/').map_or("\"\"", |(group, _)| clip(group));
        format!("{{apiGroups: [{group}], resources: [{}]}}", escape(clip(&self.name)))
    }
}

/// Returns the URL path of an API group version, or `None` if `api_version` is malformed. The API server barely
/// validates owner references, so each part must be checked before it is put in a URL.
fn group_path(api_version: &str) -> Option<String> {
    let valid =
        |part: &str| is_path_part(part) && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    match api_version.split_once('/') {
        None => (api_version == "v1").then(|| "/api/v1".to_owned()),
        Some((group, version)) => (valid(group) && valid(version)).then(|| format!("/apis/{api_version}")),
    }
}

fn is_path_part(name: &str) -> bool {
    let odd = |c: char| "/?#%".contains(c) || c.is_control();
    !matches!(name, "" | "." | "..") && name.len() <= 253 && !name.contains(odd)
}

fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(253)]
}

/// A cache of recent responses by URI. At most one request is in flight for each URI.
struct Lookups<T>(Mutex<HashMap<String, Arc<Slot<T>>>>);

/// A cached response, and the time at which its request started.
type Slot<T> = tokio::sync::Mutex<Option<(Instant, Result<T, Failure>)>>;

impl<T> Default for Lookups<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Lookups<T> {
    async fn get(
        &self,
        api: &Api,
        query: Query,
        since: Instant,
        read: impl FnOnce(&[u8]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let slot = {
            let mut slots = self.0.lock();
            let recent = |slot: &Slot<T>| {
                slot.try_lock().is_ok_and(|slot| slot.as_ref().is_some_and(|(at, _)| at.elapsed() < KEEP))
            };
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || recent(slot));
            slots.entry(query.uri.clone()).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some((_, answer)) = slot.as_ref().filter(|(began, _)| *began >= since) {
            return answer.clone();
        }
        let began = Instant::now();
        let answer = api.fetch_own(&query).await.and_then(|body| read(&body));
        slot.insert((began, answer)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_reference_can_leave_its_part_of_the_url() {
        assert_eq!(group_path("v1").unwrap(), "/api/v1");
        assert_eq!(group_path("example.com/v1beta1").unwrap(), "/apis/example.com/v1beta1");
        for api_version in ["", "v2", "/v1", "apps/", "../v1", "apps/..", "apps/v1/namespaces", "apps/v1?x", "a%2fb/v1"]
        {
            assert_eq!(group_path(api_version), None, "{api_version}");
        }
        assert!(is_path_part("system:node"));
        for name in ["", ".", "..", "a/b", "a?watch=1", "a#b", "a%2Fb", "a\n"] {
            assert!(!is_path_part(name), "{name}");
        }
    }
}
