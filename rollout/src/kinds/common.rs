//! The fields that all kinds of workload have.

use std::collections::BTreeMap;
use std::time::Duration;

use downward_csi_model::change::OnChange;
use downward_csi_model::change::settings::{
    self, AFTER, IGNORE, Ignored, MIN_INTERVAL, ON_CHANGE, RELOADER_AUTO, REPLACE_BY,
};
use downward_csi_model::pod::parser::Probe;
use downward_csi_model::pod::{self, Pod};
use downward_csi_model::source::{self, OwnerReference};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::plan::{Actor, MinReady, Spec};

/// The longest grace period that a trial waits for. A container that fails its liveness probe keeps running for its
/// grace period, so the trial must include that time.
const LONGEST_KILL: Duration = Duration::from_secs(30);

/// A workload as the API returns it. `S` and `T` hold the kind-specific fields of its spec and its status.
#[derive(Deserialize)]
pub struct Object<S, T> {
    metadata: Metadata,
    pub spec: S,
    #[serde(default)]
    pub status: T,
    #[serde(skip)]
    pod_spec: u32,
}

/// Any object or pod template, of which only the spec is read.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WithSpec<S> {
    spec: S,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RawSpec<'a> {
    min_ready_seconds: Option<IgnoredAny>,
    #[serde(borrow)]
    template: WithSpec<Option<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    generation: i64,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    managed_fields: Vec<Manager>,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Manager {
    manager: String,
    fields_v1: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
}

/// The limits of a rolling update. The API server fills in their defaults.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Strategy {
    pub r#type: String,
    pub rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RollingUpdate {
    pub max_surge: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub partition: u32,
}

impl Strategy {
    pub fn obstacle(&self, common: &Spec) -> Option<&'static str> {
        if common.is_by_eviction {
            None
        } else if self.r#type == "OnDelete" {
            Some(
                "its update strategy is OnDelete. Delete its pods yourself, or annotate it with downward.csi/replace-by: eviction",
            )
        } else if self.rolling_update.partition > 0 {
            Some("its partition keeps some pods out of a rollout. Delete those pods yourself")
        } else {
            None
        }
    }
}

/// A number of pods, or a percentage of `total` that is rounded up or down.
pub fn scaled(amount: Option<&IntOrString>, total: u32, round_up: bool) -> u32 {
    let pods = match amount {
        None => 0,
        Some(IntOrString::Int(pods)) => u64::try_from(*pods).unwrap_or(0),
        Some(IntOrString::String(text)) => {
            let hundredths = u64::from(text.trim_end_matches('%').parse::<u32>().unwrap_or(0)) * u64::from(total);
            if round_up { hundredths.div_ceil(100) } else { hundredths / 100 }
        }
    };
    pods.try_into().unwrap_or(u32::MAX)
}

impl<S: DeserializeOwned, T: DeserializeOwned + Default> Object<S, T> {
    pub fn read(json: &str) -> serde_json::Result<Self> {
        let pod_spec = serde_json::from_str::<WithSpec<RawSpec>>(json)?.spec.template.spec.map_or("", RawValue::get);
        let digest = Sha256::digest(pod_spec);
        Ok(Self {
            pod_spec: u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]),
            ..serde_json::from_str(json)?
        })
    }

    /// The fields of [`Spec`] that are read in the same way for every kind.
    pub fn common(&self, template: &Pod, min_ready_seconds: u32, actor: Actor) -> Spec {
        let Metadata { generation, labels, annotations, .. } = &self.metadata;
        let own = |key: &str| annotations.get(key).map(String::as_str);
        let common = of_template(template, own);
        Spec {
            generation: *generation,
            pod_spec: self.pod_spec,
            is_managed: source::controller(&self.metadata.owner_references).is_some(),
            min_ready: self.min_ready(min_ready_seconds),
            annotation: template.metadata.annotation(actor.annotation()).map(str::to_owned),
            // A workload's label can only opt out. The value `roll` has no effect here, because nodes do not see
            // workloads.
            is_opted_out: common.is_opted_out
                || OnChange::of_label(labels.get(ON_CHANGE)).is_some_and(|label| label != OnChange::Roll),
            ..common
        }
    }

    /// True if the workload's own controller has seen its latest spec.
    pub fn is_observed(&self, observed_generation: i64) -> bool {
        observed_generation >= self.metadata.generation
    }

    /// Determines who owns `minReadySeconds`.
    ///
    /// A manifest with `minReadySeconds: 0` owns the field, although the API omits the zero. That ownership is visible
    /// only in `managedFields` or, after a client-side apply, in the annotation that holds a copy of the manifest.
    fn min_ready(&self, seconds: u32) -> MinReady {
        let owners =
            self.metadata.managed_fields.iter().filter(|it| it.fields_v1.spec.contains_key("f:minReadySeconds"));
        let is_in_manifest = || {
            let manifest = self.metadata.annotations.get("kubectl.kubernetes.io/last-applied-configuration");
            let manifest = manifest.and_then(|json| serde_json::from_str::<WithSpec<RawSpec>>(json).ok());
            manifest.is_some_and(|manifest| manifest.spec.min_ready_seconds.is_some())
        };
        let is_engine = |name: &str| [Actor::Controller, Actor::Restart].iter().any(|it| it.field_manager() == name);
        match owners.map(|owner| is_engine(&owner.manager)).min() {
            Some(true) => MinReady::SetByEngine,
            None if seconds == 0 && !is_in_manifest() => MinReady::Unset,
            Some(false) | None => MinReady::Owned(Duration::from_secs(seconds.into())),
        }
    }
}

/// Reads the fields of [`Spec`] that come from a pod template. `own` looks up an annotation of the workload itself,
/// which overrides the template's annotation.
pub fn of_template<'a>(template: &'a Pod, own: impl Fn(&str) -> Option<&'a str>) -> Spec {
    let setting = |key: &str| own(key).or(template.metadata.annotation(key));
    let grace = template.spec.termination_grace_period_seconds.and_then(|seconds| seconds.try_into().ok());
    let grace = Duration::from_secs(grace.unwrap_or(0));
    let probes = template.lasting_containers().filter_map(|container| container.liveness_probe.as_ref());
    Spec {
        grace,
        liveness: probes.map(|probe| time_to_fail(probe) + grace.min(LONGEST_KILL)).max().unwrap_or_default(),
        uses: pod::all(template).into_iter().filter_map(|used| used.object).collect(),
        after: settings::after(setting(AFTER).unwrap_or_default()).flatten().collect(),
        min_interval: setting(MIN_INTERVAL).and_then(|text| settings::min_interval(text).ok()).unwrap_or_default(),
        // The nodes already apply the template's own `ignore` annotation, so only the workload's annotation is needed
        // here.
        ignored: Ignored::of_annotation(own(IGNORE)),
        is_opted_out: setting(RELOADER_AUTO).is_some_and(|text| text.trim().eq_ignore_ascii_case("false")),
        is_by_eviction: asks_for_eviction(setting),
        ..Spec::default()
    }
}

pub fn asks_for_eviction<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    annotation(REPLACE_BY).is_some_and(|text| settings::replace_by(text).is_ok())
}

impl Spec {
    /// If the pods are replaced by eviction, overrides the fields that apply only to a change of the template.
    pub(super) fn with_eviction(self) -> Self {
        match self.is_by_eviction {
            true => Self { max_unavailable: 1, replaces_unready_pods: false, is_updating: false, ..self },
            false => self,
        }
    }
}

fn time_to_fail(probe: &Probe) -> Duration {
    let [delay, period, timeout, failures] =
        [probe.initial_delay_seconds, probe.period_seconds, probe.timeout_seconds, probe.failure_threshold]
            .map(u64::from);
    // `minReadySeconds` is a 32-bit number.
    Duration::from_secs((delay + period.max(timeout) * failures + timeout).min(1 << 30))
}
