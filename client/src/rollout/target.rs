//! Rolls one workload, with the change that `kubectl rollout restart` makes, and follows it to its end.

use std::time::{Duration, Instant};

use kube::api::{GetParams, ListParams, Patch, PatchParams};
use kube::core::{Request, Selector};
use serde::de::IgnoredAny;
use serde_json::json;

use super::health::{Controller, Health, Progress, RESTARTED_AT};
use crate::api::requests::collection;
use crate::api::{Api, Permission};

/// kubectl's values for `--dry-run`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    /// Roll the workloads
    #[value(alias = "false")]
    None,
    /// Send no change
    #[value(alias = "true")]
    Client,
    /// Have the API server check each change, and store none
    Server,
}

/// A Deployment, StatefulSet or DaemonSet, as the user reaches it.
pub struct Target<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
    /// Its plural in the group `apps`.
    pub resource: &'static str,
    pub name: String,
}

pub enum Start<'a> {
    Rolling(Rollout<'a>),
    DryRun,
    /// With the reason.
    Refused(&'static str),
}

pub struct Rollout<'a> {
    target: Target<'a>,
    started: Instant,
    health: Health,
}

const GONE: &str = "it has been deleted";

impl<'a> Target<'a> {
    pub async fn roll(self, dry_run: DryRun) -> anyhow::Result<Start<'a>> {
        let Some(controller) = self.read().await? else { return Ok(Start::Refused(GONE)) };
        if let Some(obstacle) = controller.obstacle() {
            return Ok(Start::Refused(obstacle));
        }
        if dry_run == DryRun::Client {
            return Ok(Start::DryRun);
        }
        // kubectl writes whole seconds. A second restart within one second would then change nothing, and replace no pod.
        let annotations = json!({RESTARTED_AT: jiff::Timestamp::now()});
        let patch = Patch::Merge(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
        let params = PatchParams {
            dry_run: dry_run == DryRun::Server,
            // Tools that look for drift are often told to ignore this manager's fields.
            field_manager: Some("kubectl-rollout".to_owned()),
            ..PatchParams::default()
        };
        let request = self.collection().patch_metadata(&self.name, &params, &patch);
        Ok(match self.api.send::<IgnoredAny>(request, &self.needs()).await? {
            None => Start::Refused(GONE),
            Some(_) if params.dry_run => Start::DryRun,
            Some(_) => {
                Start::Rolling(Rollout { target: self, started: Instant::now(), health: Health::new(&controller) })
            }
        })
    }

    async fn read(&self) -> anyhow::Result<Option<Controller>> {
        self.api.send(self.collection().get(&self.name, &GetParams::default()), &self.needs()).await
    }

    fn collection(&self) -> Request {
        collection("apis/apps/v1", self.namespace, self.resource)
    }

    fn needs(&self) -> Permission {
        Permission::new("get,patch", &format!("{}.apps", self.resource), self.namespace)
    }
}

impl Rollout<'_> {
    /// A request that fails counts as no progress, so that a rollout outlasts a restart of the API server.
    pub async fn look(&mut self, timeout: Duration) -> anyhow::Result<Progress> {
        let progress = match self.read_progress().await {
            Err(error) if !error.is::<Permission>() => Progress::Going(format!("{error:#}")),
            progress => progress?,
        };
        Ok(match progress {
            Progress::Going(cause) if self.started.elapsed() >= timeout => {
                Progress::Failed(format!("it is not done after {timeout:?}, which --timeout sets: {cause}"))
            }
            progress => progress,
        })
    }

    async fn read_progress(&mut self) -> anyhow::Result<Progress> {
        let Target { api, namespace, .. } = self.target;
        let Some(controller) = self.target.read().await? else { return Ok(Progress::Done) };
        let params = ListParams::default().labels_from(&Selector::try_from(controller.selector().clone())?);
        let pods = api
            .list(&collection("api/v1", namespace, "pods"), params, &Permission::new("list", "pods", namespace))
            .await?;
        Ok(self.health.look(&controller, &pods.items, Instant::now()))
    }
}
