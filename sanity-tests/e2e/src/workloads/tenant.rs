//! A namespace with automatic rollouts turned on, with one Secret and that Secret's Rotation.

use serde_json::{Value, json};

use super::kind::SECRET;
use super::namespace::Namespace;
use super::pod_spec::PodSpec;
use super::worker;
use super::worker::Failure;
use crate::cluster::api;
use crate::support::wait::{Outcome, eventually, eventually_eq};

/// A namespace with the label `downward.csi/on-change: roll`, and a Secret whose `key` is `v1` at first.
///
/// The controller treats Secrets with the same name in different namespaces as copies, and makes their trials wait for
/// each other. To keep tests independent, each tenant's Secret has a unique name.
pub struct Tenant {
    ns: Namespace,
    pub secret: String,
}

impl std::ops::Deref for Tenant {
    type Target = Namespace;
    fn deref(&self) -> &Namespace {
        &self.ns
    }
}

impl Tenant {
    pub fn new(prefix: &str) -> Self {
        Self::with_secret(prefix, &format!("db-{:08x}", fastrand::u32(..)))
    }

    /// A tenant whose Secret has this name.
    pub fn with_secret(prefix: &str, secret: &str) -> Self {
        let tenant = Self { ns: Namespace::new(prefix), secret: secret.to_owned() };
        let label = json!({"metadata": {"labels": {"downward.csi/on-change": "roll"}}});
        api::patch(&format!("/api/v1/namespaces/{}", tenant.name), &label);
        tenant.write("v1");
        tenant
    }

    /// Sets the Secret's `key`. Returns the new version as Events name it: `secret/NAME@VERSION`.
    pub fn write(&self, value: &str) -> String {
        let secret = self.put(SECRET, &self.secret, &[("key", value)]);
        format!("secret/{}@{}", self.secret, api::text(&secret["metadata"]["resourceVersion"]))
    }

    pub fn secret_path(&self) -> String {
        self.path("v1", &format!("secrets/{}", self.secret))
    }

    /// A cheap pod that has the Secret's `key` in a variable, and fails in this way on a value that starts with `bad`.
    pub fn worker(&self, name: &str, failure: Failure) -> PodSpec {
        worker::spec(name, &self.secret, failure)
    }

    /// The messages of the Events with this reason, on any object of the namespace.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = api::list(&self.path("v1", &format!("events?fieldSelector=reason%3D{reason}")));
        events.iter().map(|event| api::text(&event["message"])).collect()
    }

    /// The message of the namespace's first `RolloutHalted` Event.
    pub fn halt(&self) -> Option<String> {
        self.events("RolloutHalted").into_iter().next()
    }

    /// Waits like [`eventually`], and fails as soon as a rollout in the namespace is halted.
    #[track_caller]
    pub fn without_a_halt<O: Outcome>(&self, what: &str, mut condition: impl FnMut() -> O) -> O::Value {
        eventually(&format!("{what} in {}", self.name), || {
            let outcome = condition();
            assert_eq!(self.halt(), None, "a good value was halted in {}", self.name);
            outcome
        })
    }

    pub fn rotation_path(&self) -> String {
        self.path("downward.csi/v1alpha1", &format!("rotations/secret-{}", self.secret))
    }

    /// The status of the Secret's Rotation, or null if there is no Rotation.
    pub fn status(&self) -> Value {
        api::find(&self.rotation_path()).unwrap_or_default()["status"].take()
    }

    /// The state that the Rotation gives to a workload such as `deployment/api`, or null if it does not list it.
    pub fn state_of(&self, workload: &str) -> Value {
        let status = self.status();
        let found = status["workloads"].as_array().into_iter().flatten().find(|entry| entry["name"] == workload);
        found.map(|entry| entry["state"].clone()).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_phase(&self, phase: &str) {
        eventually_eq(&format!("the Rotation in {} is {phase}", self.name), phase, || self.status()["phase"].take());
    }
}
