//! Rolls one workload, with the change that `kubectl rollout restart` makes.

use kube::api::{GetParams, Patch, PatchParams};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::api::collection;
use super::permission::Permission;
use super::survey::Question;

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

/// What became of a workload.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Restarted,
    WouldRestart,
    /// With the reason.
    LeftAlone(String),
}

#[derive(Deserialize)]
struct Controller {
    spec: ControllerSpec,
}

/// The fields of a Deployment, StatefulSet or DaemonSet that can keep a new template from replacing its pods.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ControllerSpec {
    paused: bool,
    update_strategy: UpdateStrategy,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdateStrategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: u32,
}

impl ControllerSpec {
    fn obstacle(&self) -> Option<&'static str> {
        if self.paused {
            Some("it is paused. Run `kubectl rollout resume` on it")
        } else if self.update_strategy.r#type == "OnDelete" {
            Some("its update strategy is OnDelete. Delete the pods that are listed")
        } else if self.update_strategy.rolling_update.partition > 0 {
            Some("its partition keeps some pods out of a rollout. Delete the pods that are listed")
        } else {
            None
        }
    }
}

/// `resource` is the workload's plural in the group `apps`.
pub async fn roll(question: &Question, resource: &str, name: &str, dry_run: DryRun) -> anyhow::Result<Outcome> {
    let Question { api, namespace, .. } = question;
    let gone = || Outcome::LeftAlone("it has been deleted".to_owned());
    let workloads = collection("apis/apps/v1", namespace, resource);
    let needs = Permission::new("get,patch", &format!("{resource}.apps"), namespace);
    let found: Option<Controller> = api.send(workloads.get(name, &GetParams::default()), &needs).await?;
    let Some(Controller { spec }) = found else { return Ok(gone()) };
    if let Some(obstacle) = spec.obstacle() {
        return Ok(Outcome::LeftAlone(obstacle.to_owned()));
    }
    if dry_run == DryRun::Client {
        return Ok(Outcome::WouldRestart);
    }

    // kubectl writes whole seconds. A second restart within one second would then change nothing, and replace no pod.
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": jiff::Timestamp::now()});
    let patch = Patch::Merge(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
    let params = PatchParams {
        dry_run: dry_run == DryRun::Server,
        // Tools that look for drift are often told to ignore this manager's fields.
        field_manager: Some("kubectl-rollout".to_owned()),
        ..PatchParams::default()
    };
    Ok(match api.send::<IgnoredAny>(workloads.patch_metadata(name, &params, &patch), &needs).await? {
        None => gone(),
        Some(_) if params.dry_run => Outcome::WouldRestart,
        Some(_) => Outcome::Restarted,
    })
}
