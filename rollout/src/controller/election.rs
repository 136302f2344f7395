//! Leader election on a Lease.
//!
//! Existing crates keep leading while their renewals fail. Here the leader stops by its own clock before another
//! controller may take over, and every write of the Lease names the version that it replaces.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use downward_csi_api::{Api, Permission, collection};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{GetParams, PostParams};
use kube::core::Request;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::monitor::Monitor;

const NAME: &str = "downward-csi-controller";
/// Another controller may take a Lease that it has seen unchanged for this long.
const DURATION: Duration = Duration::from_secs(20);
/// The leader acts for this long after it has sent a renewal that succeeds.
const TERM: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);

pub struct Election {
    api: Arc<Api>,
    namespace: String,
    identity: String,
    /// While this controller leads, the Lease as it last wrote it, and the end of its term.
    held: Mutex<Option<(Lease, Instant)>>,
}

impl Election {
    /// No two controllers that run at the same time may have the same identity.
    pub fn new(api: Arc<Api>, namespace: &str, identity: &str) -> Self {
        Self { api, namespace: namespace.to_owned(), identity: identity.to_owned(), held: Mutex::new(None) }
    }

    pub(super) fn is_leader(&self) -> bool {
        self.held.lock().as_ref().is_some_and(|(_, end)| Instant::now() < *end)
    }

    /// Waits until this controller has become the leader.
    pub(super) async fn acquire(&self, monitor: &Monitor) {
        // The version of the Lease that another controller holds, and when that version was first seen.
        let mut seen: Option<(Option<String>, Instant)> = None;
        loop {
            monitor.beat();
            let attempt = async {
                let lease = self.read().await?;
                let version = lease.metadata.resource_version.clone();
                let since = seen.take().filter(|(earlier, _)| *earlier == version).map_or_else(Instant::now, |it| it.1);
                seen = Some((version, since));
                if self.holder(&lease).is_none_or(|holder| holder == self.identity) || since.elapsed() >= DURATION {
                    self.write(lease, Some(&self.identity)).await?;
                }
                anyhow::Ok(())
            };
            let result =
                attempt.await.inspect_err(|error| tracing::warn!("cannot take part in the election: {error:#}"));
            if self.is_leader() {
                return;
            }
            monitor.set_ready(result.is_ok());
            sleep(RETRY).await;
        }
    }

    /// Renews the Lease, and returns when the term has ended without a renewal.
    pub(super) async fn hold(&self) {
        loop {
            let Some((lease, end)) = self.held.lock().clone() else { return };
            let renew = async {
                sleep(RENEWAL).await;
                let mut lease = lease;
                while self.write(lease.clone(), Some(&self.identity)).await.is_err() {
                    sleep(RETRY).await;
                    // The write may have been stored, or someone may have edited or deleted the Lease.
                    let latest = self.read().await.ok();
                    lease = latest.filter(|it| self.holder(it).is_none_or(|it| it == self.identity)).unwrap_or(lease);
                }
            };
            if timeout_at(end, renew).await.is_err() {
                return drop(self.held.lock().take());
            }
        }
    }

    /// Releases the Lease, so that another controller can take over immediately. Call this only after this controller
    /// has stopped acting.
    pub async fn resign(&self) {
        let held = self.held.lock().take();
        if let Some((lease, _)) = held {
            drop(timeout(RETRY, self.write(lease, None)).await);
        }
    }

    fn holder<'a>(&self, lease: &'a Lease) -> Option<&'a str> {
        lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
    }

    fn leases(&self) -> (Request, Permission) {
        let needs = Permission::new("create,get,update", "leases.coordination.k8s.io", &*self.namespace);
        (collection("apis/coordination.k8s.io/v1", &*self.namespace, "leases"), needs)
    }

    /// Reads the Lease. Returns an empty Lease if it does not exist.
    async fn read(&self) -> anyhow::Result<Lease> {
        let (leases, needs) = self.leases();
        Ok(self.api.send(leases.get(NAME, &GetParams::default()), &needs).await?.unwrap_or_default())
    }

    async fn write(&self, mut lease: Lease, holder: Option<&str>) -> anyhow::Result<()> {
        let (sent, (leases, needs)) = (Instant::now(), self.leases());
        lease.metadata.name = Some(NAME.to_owned());
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = holder.map(str::to_owned);
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        let (params, body) = (PostParams::default(), serde_json::to_vec(&lease)?);
        let exists = lease.metadata.resource_version.is_some();
        let request = if exists { leases.replace(NAME, &params, body) } else { leases.create(&params, body) };
        let written = self.api.send(request, &needs).await?.context("the controller's namespace is gone")?;
        *self.held.lock() = holder.map(|_| (written, sent + TERM));
        Ok(())
    }
}
