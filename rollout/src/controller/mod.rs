//! The controller, which runs the engine for every namespace that has pods behind.
//!
//! Only the leader (`election.rs`) does anything. It keeps the cluster's pods, workloads and Rotations in `cache.rs`,
//! from watches (`mirror.rs`). kube's `Controller` then calls `reconcile.rs` for each namespace in which something has
//! changed, so an error or a slow request in one namespace delays no other.

mod cache;
mod election;
mod events;
mod leases;
mod mirror;
mod monitor;
mod reconcile;
mod rotations;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_api::Api;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
use kube::runtime::controller::Action;
use kube::runtime::{Controller, controller, reflector, watcher};
use tokio::sync::mpsc;

use self::cache::Cache;
pub use self::election::Election;
pub use self::monitor::{Monitor, Summary};
use self::reconcile::Reconciler;
use crate::plan::Settings;

/// A dummy namespace name. Reconciling it at intervals shows that the controller's queue is still being processed.
const HEARTBEAT: &str = "";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// How many namespaces may be reconciled at once, besides those that have a rollout. Each takes a connection while it
/// writes, so with no limit a change in every namespace would take thousands.
const SPARE_RECONCILES: usize = 64;

pub struct Config {
    /// The controller's own namespace.
    pub namespace: String,
    /// How many namespaces may have a rollout at a time.
    pub parallel: usize,
    pub settings: Settings,
}

/// Runs the controller whenever it is the leader. Each term begins with new lists, so the controller sees everything
/// that the previous leader did.
pub async fn run(api: Arc<Api>, election: Arc<Election>, config: &Config, monitor: Arc<Monitor>) -> Infallible {
    loop {
        election.acquire(&monitor).await;
        tracing::info!("this controller is the leader");
        monitor.set_ready(false);
        tokio::select! {
            () = election.hold() => tracing::warn!("this controller cannot renew its Lease, and is no longer the leader"),
            () = lead(&api, &election, config, &monitor) => {}
        }
        monitor.clear();
    }
}

async fn lead(api: &Arc<Api>, election: &Arc<Election>, config: &Config, monitor: &Arc<Monitor>) {
    let leases = leases::read(api, &config.namespace, monitor).await;
    let (wake, mut woken) = mpsc::unbounded_channel();
    let cache = Arc::new(Cache::new(wake));
    cache.wake(HEARTBEAT);
    let reconciler =
        Arc::new(Reconciler::new(api.clone(), cache.clone(), election.clone(), monitor.clone(), config, leases));

    // kube reconciles objects, so each namespace to reconcile is represented by an object that has only a name.
    let (store, mut writer) = reflector::store::<PartialObjectMeta<Namespace>>();
    writer.apply_watcher_event(&watcher::Event::InitDone);
    let namespaces = stream::poll_fn(move |context| woken.poll_recv(context)).map(move |name| {
        let namespace = ObjectMeta { name: Some(name), ..ObjectMeta::default() }.into_response_partial::<Namespace>();
        writer.apply_watcher_event(&watcher::Event::Apply(namespace.clone()));
        Ok(namespace)
    });
    let reconcile = async |namespace: Arc<PartialObjectMeta<Namespace>>, reconciler: Arc<Reconciler>| {
        let next = match namespace.metadata.name.as_deref().unwrap_or(HEARTBEAT) {
            HEARTBEAT => {
                reconciler.heartbeat();
                Some(HEARTBEAT_INTERVAL)
            }
            name => reconciler.reconcile(name).await,
        };
        Ok::<_, Infallible>(next.map_or_else(Action::await_change, Action::requeue))
    };
    let at_once = u16::try_from(config.parallel.saturating_add(SPARE_RECONCILES)).unwrap_or(u16::MAX);
    let controller = Controller::for_stream(namespaces, store)
        .with_config(controller::Config::default().concurrency(at_once))
        .run(reconcile, |_, never, _| match *never {}, reconciler);
    tokio::join!(cache.follow(api), controller.for_each(async |_| {}));
}
