//! Parses the fields that kubelet adds to a publish call: the pod's identity, its token and its `fsGroup`.

use std::collections::HashMap;

use jiff::Timestamp;
use secrecy::SecretString;
use serde::Deserialize;

use super::target::Target;
use crate::policy::Policy;
use crate::spec::{KUBELET_PREFIX, Spec};
use crate::syntax::{Causes, Refusal, names, quote, values};

/// The error for a volume that sets `nodePublishSecretRef`. It is public so that `downward-csi check` can print the
/// same message.
pub const NO_SECRET_REF: &str =
    "nodePublishSecretRef is not supported: remove it, and name Secrets in the secrets attribute";
const EPHEMERAL: &str = "csi.storage.k8s.io/ephemeral";
const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// The fields of a `NodePublishVolume` call. It has no `Debug`, because both maps can hold a token.
pub struct Call<'a> {
    /// `volume_context`: the volume's attributes, and what kubelet adds under [`KUBELET_PREFIX`].
    pub context: &'a HashMap<String, String>,
    /// `secrets`: the pod's tokens, if kubelet sends them here and not in the context. Any other key is refused.
    pub secrets: &'a HashMap<String, String>,
    /// `readonly`, which must be true.
    pub read_only: bool,
    /// `volume_mount_group`: the pod's `fsGroup` in decimal, or empty if it has none.
    pub mount_group: &'a str,
}

/// A [`Call`] that has been validated.
#[derive(Clone, Debug)]
pub struct Publish {
    /// The pod that the volume is for.
    pub pod: PodIdentity,
    /// The token with which to read the pod's Secrets and ConfigMaps, if kubelet sent one.
    pub token: Option<Token>,
    /// The pod's `fsGroup`, which is the group of each file that has no `gid` set.
    pub fs_group: Option<u32>,
    /// The volume's parsed attributes.
    pub spec: Spec,
}

/// The pod's identity, as sent by kubelet. Every field is safe to put in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodIdentity {
    /// The pod's namespace. All of the pod's Secrets and ConfigMaps are in this namespace.
    pub namespace: String,
    /// The pod's `metadata.name`.
    pub name: String,
    /// The pod's UID, which distinguishes it from other pods that had or will have the same name.
    pub uid: String,
    /// The name of the service account that the pod runs as.
    pub service_account: String,
}

/// A service account token of the pod, for use with the API server. It is safe to put in an HTTP header.
#[derive(Clone, Debug)]
pub struct Token {
    /// The bearer token itself, which `Debug` does not print.
    pub value: SecretString,
    /// When the token expires, according to kubelet.
    pub expires: Timestamp,
}

impl Publish {
    /// Validates a call for the volume at `target`. The error lists every problem that was found.
    pub fn parse(call: &Call, target: &Target, policy: &Policy) -> Result<Self, Refusal> {
        let mut causes = Causes::default();
        if !call.read_only {
            causes.add("the volume must be read-only: set readOnly: true beside driver, in the pod's csi volume");
        }
        if call.context.get(EPHEMERAL).is_none_or(|value| value != "true") {
            causes.add(
                "only inline ephemeral volumes are served, not persistent ones: put a csi volume in the pod's volumes",
            );
        }
        if call.secrets.keys().any(|key| key != TOKENS) {
            causes.add(NO_SECRET_REF);
        }
        let pod = causes.take("", PodIdentity::parse(call.context));
        if let Some(pod) = pod.as_ref().filter(|pod| pod.uid != target.pod_uid()) {
            causes.add(format!(
                "the pod's UID is {}, but the target path belongs to pod {}",
                pod.uid,
                target.pod_uid()
            ));
        }
        let token = causes.take("", token(call)).flatten();
        let group = Some(call.mount_group).filter(|group| !group.is_empty());
        let fs_group = group.and_then(|group| causes.at("fsGroup", values::id(group)));
        let spec = causes.take("", Spec::parse(call.context, policy));
        causes.finish(pod.zip(spec).map(|(pod, spec)| Self { pod, token, fs_group, spec }))
    }
}

impl PodIdentity {
    /// Reads the keys that kubelet puts in the volume context when the CSIDriver has `podInfoOnMount: true`.
    pub fn parse(context: &HashMap<String, String>) -> Result<Self, Refusal> {
        let mut causes = Causes::default();
        let mut absent = Vec::new();
        let mut field = |name: &str, is_valid: fn(&str) -> bool| {
            let key = format!("{KUBELET_PREFIX}{name}");
            match context.get(&key) {
                Some(value) if is_valid(value) => return value.clone(),
                Some(value) => causes.add(format!("{key} is {}, which Kubernetes does not allow", quote(value))),
                None => absent.push(key),
            }
            String::new()
        };
        let pod = Self {
            namespace: field("pod.namespace", names::is_dns_label),
            name: field("pod.name", names::is_subdomain),
            uid: field("pod.uid", names::is_uid),
            service_account: field("serviceAccount.name", names::is_subdomain),
        };
        if !absent.is_empty() {
            causes.add(format!("the call has no {}: set podInfoOnMount: true in the CSIDriver", absent.join(", ")));
        }
        causes.finish(Some(pod))
    }
}

impl Call<'_> {
    /// Returns the pod's token for the API server, if kubelet sent a valid one. When kubelet republishes a known
    /// volume, the token is the only new information in the call.
    pub fn token(&self) -> Option<Token> {
        token(self).ok().flatten()
    }
}

fn token(call: &Call) -> Result<Option<Token>, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct IssuedToken {
        token: String,
        expiration_timestamp: Timestamp,
    }

    let json = match (call.context.get(TOKENS), call.secrets.get(TOKENS)) {
        (None, None) => return Ok(None),
        (Some(json), None) | (None, Some(json)) => json,
        // Kubelet puts its tokens in only one of the two maps, so the pod's author must have filled the other. There is
        // no way to tell which map is kubelet's.
        (Some(_), Some(_)) => {
            return Err(Refusal::one(format!(
                "a token came both in the volume context and in the secrets, so neither is used: remove \
                 nodePublishSecretRef, and any {TOKENS} attribute"
            )));
        }
    };
    // Do not pass on serde's error message, because it can quote the token.
    let malformed =
        || Refusal::one(format!("{TOKENS} is not a set of tokens as kubelet sends it: do not set it yourself"));
    let mut by_audience: HashMap<String, IssuedToken> = serde_json::from_str(json).map_err(|_| malformed())?;
    // Kubelet sends a JSON object keyed by audience. The empty audience means the API server.
    let Some(IssuedToken { token, expiration_timestamp }) = by_audience.remove("") else { return Ok(None) };
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(malformed());
    }
    Ok(Some(Token { value: token.into(), expires: expiration_timestamp }))
}
