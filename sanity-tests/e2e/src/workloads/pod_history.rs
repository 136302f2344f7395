//! Records what happens to the pods of a namespace. A watch follows each pod by UID, so even a brief failure is
//! counted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::namespace::Namespace;
use crate::cluster::api;
use crate::support::wait::{Outcome, eventually, patience, within};

/// True if the pod is ready and is not being deleted.
pub fn is_healthy(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    !is_terminating(pod) && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The number of restarts of all of the pod's containers, including its init containers.
pub fn restarts(pod: &Value) -> u64 {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|field| pod["status"][field].as_array());
    lists.into_iter().flatten().flatten().filter_map(|status| status["restartCount"].as_u64()).sum()
}

fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

fn resource_version(object: &Value) -> u64 {
    api::text(&object["metadata"]["resourceVersion"]).parse().expect("a number, as etcd makes them")
}

fn uid(pod: &Value) -> String {
    api::text(&pod["metadata"]["uid"])
}

/// The history of a namespace's pods, from [`PodHistory::start`] until it is dropped.
///
/// A pod is *lost* if it was healthy at the start, and has since been deleted, been unready or restarted a container.
/// A pod's workload is the value of its label `app`.
pub struct PodHistory {
    namespace: String,
    collection: String,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    /// The resourceVersion up to which the watch has been read.
    version: u64,
    /// The error with which the API server refused to continue the watch.
    error: Option<Value>,
    /// The pods that have stayed healthy since the start, by UID. Each value is the pod as it was at the start.
    healthy: BTreeMap<String, Value>,
    /// The UIDs of the pods whose deletion has begun.
    deleted: BTreeSet<String>,
    lost: Vec<String>,
    created: Vec<String>,
    turns: Vec<String>,
}

impl Record {
    fn add(&mut self, event: &Value) {
        let pod = &event["object"];
        if event["type"] == "ERROR" {
            self.error = Some(pod.clone());
            return;
        }
        self.version = resource_version(pod);
        if event["type"] == "BOOKMARK" {
            return;
        }
        let workload = pod["metadata"]["labels"]["app"].as_str().unwrap_or_default().to_owned();
        let (is_new, is_deleted) = (event["type"] == "ADDED", event["type"] == "DELETED" || is_terminating(pod));
        if is_new {
            self.created.push(workload.clone());
        }
        if is_new || (is_deleted && self.deleted.insert(uid(pod))) {
            self.turns.push(workload);
            self.turns.dedup();
        }
        let is_worse = |before: &Value| is_deleted || !is_healthy(pod) || restarts(pod) > restarts(before);
        if self.healthy.get(&uid(pod)).is_some_and(is_worse) {
            self.healthy.remove(&uid(pod));
            self.lost.push(api::text(&pod["metadata"]["name"]));
        }
    }
}

/// Adds the collection's events to the record, until the record is dropped.
fn follow(collection: &str, record: &Weak<Mutex<Record>>) {
    while let Some(version) = record.upgrade().map(|record| record.lock().version) {
        let query = format!("watch=1&allowWatchBookmarks=true&timeoutSeconds=30&resourceVersion={version}");
        for event in api::open_watch(&format!("{collection}?{query}")).into_iter().flatten() {
            let Some(record) = record.upgrade() else { return };
            record.lock().add(&event);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

impl PodHistory {
    /// Starts to record. The namespace must have a healthy pod, or there would be nothing to lose.
    #[track_caller]
    pub fn start(ns: &Namespace) -> Self {
        let collection = ns.path("v1", "pods");
        let list = api::get(&collection);
        let pods = || list["items"].as_array().into_iter().flatten();
        let record = Record {
            version: resource_version(&list),
            healthy: pods().filter(|pod| is_healthy(pod)).map(|pod| (uid(pod), pod.clone())).collect(),
            deleted: pods().filter(|pod| is_terminating(pod)).map(uid).collect(),
            ..Record::default()
        };
        assert!(!record.healthy.is_empty(), "{} has no healthy pod", ns.name);
        let record = Arc::new(Mutex::new(record));
        let (path, weak) = (collection.clone(), Arc::downgrade(&record));
        std::thread::spawn(move || follow(&path, &weak));
        Self { namespace: ns.name.clone(), collection, record }
    }

    /// Waits until the watch has delivered everything that a list of the pods shows now.
    fn caught_up(&self) -> parking_lot::MutexGuard<'_, Record> {
        let pods = api::list(&self.collection);
        let newest = pods.iter().map(resource_version).max().unwrap_or_default();
        let listed: BTreeSet<_> = pods.iter().map(uid).collect();
        eventually("the watch of the pods has caught up", || {
            let record = self.record.lock();
            assert_eq!(record.error, None, "the watch of the pods has failed");
            (record.version >= newest && record.healthy.keys().all(|uid| listed.contains(uid))).then_some(record)
        })
    }

    /// The names of the lost pods, in the order of their loss.
    pub fn lost(&self) -> Vec<String> {
        self.caught_up().lost.clone()
    }

    /// The pods that have been healthy since the start, as they were at the start.
    pub fn survivors(&self) -> Vec<Value> {
        self.caught_up().healthy.values().cloned().collect()
    }

    /// The workload of each pod that has been created, in order.
    pub fn created(&self) -> Vec<String> {
        self.caught_up().created.clone()
    }

    /// The workloads in the order in which their pods were created or deleted. A workload appears a second time only
    /// if another workload's pods changed in between.
    pub fn turns(&self) -> Vec<String> {
        self.caught_up().turns.clone()
    }

    #[track_caller]
    pub fn assert_lost_at_most(&self, limit: usize) {
        let lost = self.lost();
        assert!(
            lost.len() <= limit,
            "{} lost {} healthy pods, and may lose {limit}: {lost:?}",
            self.namespace,
            lost.len()
        );
    }

    /// Waits like [`eventually`], and fails as soon as more than `limit` pods are lost.
    #[track_caller]
    pub fn losing_at_most<O: Outcome>(&self, limit: usize, what: &str, condition: impl FnMut() -> O) -> O::Value {
        self.losing_at_most_within(limit, patience(), what, condition)
    }

    /// Waits like [`within`], and fails as soon as more than `limit` pods are lost.
    #[track_caller]
    pub fn losing_at_most_within<O: Outcome>(
        &self,
        limit: usize,
        deadline: Duration,
        what: &str,
        mut condition: impl FnMut() -> O,
    ) -> O::Value {
        let value = within(deadline, &format!("{what} in {}", self.namespace), || {
            if self.record.lock().lost.len() > limit {
                self.assert_lost_at_most(limit);
            }
            condition()
        });
        self.assert_lost_at_most(limit);
        value
    }
}
