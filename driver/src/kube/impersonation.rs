//! Diagnoses why the API server does not let the driver act as its node. This module only inspects 403 responses, and
//! sends no requests.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use super::wire::Status;

const TURNED_OFF: &str = "the driver cannot act as its node, because the API server has constrained impersonation \
    turned off: run Kubernetes 1.36 or later with --feature-gates=ConstrainedImpersonation=true on every API server, \
    or set nodeIdentity=transition and then nodeIdentity=false";
const NOT_PERMITTED: &str = "the API server does not let the driver act as its node: nodeIdentity needs additional \
    RBAC rules, which the chart's ClusterRole has when the chart is installed with nodeIdentity=true";

/// What the API server's 403 responses have revealed about its feature gate `ConstrainedImpersonation`.
pub struct Impersonation {
    is_turned_off: AtomicBool,
    warning: Once,
}

impl Default for Impersonation {
    fn default() -> Self {
        Self { is_turned_off: AtomicBool::new(false), warning: Once::new() }
    }
}

impl Impersonation {
    /// Inspects the body of a 403 response to a request that was sent as the node. Logs one warning if the feature is
    /// turned off, because under `nodeIdentity=transition` there is no other symptom.
    ///
    /// Without the feature, the API server checks only the right to impersonate `users`, and names that resource in
    /// its refusal. With the feature, a refusal names the requested resource, or `nodes.authentication.k8s.io`.
    pub(super) fn record_refusal(&self, body: &[u8]) {
        let details = serde_json::from_slice::<Status>(body).ok().and_then(|status| status.details);
        let is_turned_off = details.is_some_and(|details| details.group.is_empty() && details.kind == "users");
        self.is_turned_off.store(is_turned_off, Ordering::Relaxed);
        if is_turned_off {
            self.warning.call_once(|| tracing::warn!("{TURNED_OFF}"));
        }
    }

    /// The cause of the latest refusal, and its fix.
    pub fn why_refused(&self) -> &'static str {
        if self.is_turned_off.load(Ordering::Relaxed) { TURNED_OFF } else { NOT_PERMITTED }
    }
}
