//! The identity with which the driver reads an object for a volume, and its credentials. Tokens are kept only in
//! memory.

use std::sync::Arc;

use downward_csi_model::call::{PodIdentity, Token};
use downward_csi_model::source::Digester;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::kube::Auth;

/// The user as whom the API server authorises a read. Volumes share the result of a read only if their principals are
/// equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Principal {
    /// The service account of this name, in the object's namespace.
    ServiceAccount(String),
    /// The driver's node, which may read the objects that the built-in volumes of its pods refer to.
    Node,
    /// The node, with a fallback to the service account of this name if the node is denied.
    NodeOr(String),
}

impl Principal {
    pub(super) fn is_node(&self) -> bool {
        !matches!(self, Self::ServiceAccount(_))
    }

    /// Returns the authentication for a request as this principal, or `None` if a required token is missing. `token` is
    /// the volume's token, if it has one.
    pub(super) fn auth(&self, token: Option<SecretString>) -> Option<Auth> {
        match self {
            Self::ServiceAccount(_) => token.map(Auth::Token),
            Self::Node | Self::NodeOr(_) => Some(Auth::Node { fallback: token }),
        }
    }
}

/// The principal and credentials with which one volume reads objects. This is all that the cache knows about a volume.
#[derive(Clone)]
pub struct Identity {
    pub(super) principal: Principal,
    pub(super) credential: Arc<Credential>,
}

impl Identity {
    /// The pod's service account, with the token that kubelet sent for the volume.
    pub fn of_pod(pod: &PodIdentity, token: Option<Token>) -> Self {
        let credential = Arc::new(Credential(Mutex::new(State { token, rejected: None })));
        Self { principal: Principal::ServiceAccount(pod.service_account.clone()), credential }
    }

    pub fn of_node() -> Self {
        Self {
            principal: Principal::Node,
            credential: Arc::new(Credential(Mutex::new(State { token: None, rejected: None }))),
        }
    }

    /// Returns an identity that reads as the node, and falls back to this identity if the node is denied.
    pub fn behind_node(&self) -> Self {
        let principal = match &self.principal {
            Principal::ServiceAccount(account) => Principal::NodeOr(account.clone()),
            other => other.clone(),
        };
        Self { principal, credential: self.credential.clone() }
    }

    /// Whether this identity needs a token that kubelet has not sent.
    pub fn lacks_token(&self) -> bool {
        self.principal.auth(self.credential.token()).is_none()
    }

    /// Adds the principal to `key`, so that two volumes in a namespace get the same key only if they have the same
    /// permissions.
    pub fn add_to(&self, key: &mut Digester) {
        match &self.principal {
            Principal::ServiceAccount(account) => key.field("account").field(account),
            Principal::Node => key.field("node"),
            Principal::NodeOr(account) => key.field("node or account").field(account),
        };
    }

    pub fn is_expired(&self) -> bool {
        self.credential.0.lock().token.as_ref().is_none_or(|token| token.expires <= jiff::Timestamp::now())
    }

    /// Stores the token that kubelet sent with a republish. Returns true if it differs from the previous token.
    pub fn renew(&self, token: Token) -> bool {
        self.credential.renew(token)
    }
}

/// The token that kubelet last sent for one volume.
pub struct Credential(Mutex<State>);

struct State {
    token: Option<Token>,
    /// When the API server last rejected this token with a 401. A rejection can be temporary, so the token is kept.
    rejected: Option<Instant>,
}

impl Credential {
    fn renew(&self, token: Token) -> bool {
        let mut state = self.0.lock();
        let is_new = !state.holds(&token.value);
        if is_new {
            *state = State { token: Some(token), rejected: None };
        }
        is_new
    }

    pub fn token(&self) -> Option<SecretString> {
        self.0.lock().token.as_ref().map(|token| token.value.clone())
    }

    pub(super) fn rejected(&self) -> Option<Instant> {
        self.0.lock().rejected
    }

    /// Whether the token is present, has not expired, and was not rejected at its last use.
    pub(super) fn looks_good(&self) -> bool {
        let state = self.0.lock();
        state.rejected.is_none() && state.token.as_ref().is_some_and(|token| token.expires > jiff::Timestamp::now())
    }

    /// Records whether the API server rejected the token in `auth`. Does nothing if the token has since been renewed.
    pub(super) fn record(&self, auth: &Auth, rejected: bool) {
        let mut state = self.0.lock();
        if matches!(auth, Auth::Token(token) if state.holds(token)) {
            state.rejected = rejected.then(Instant::now);
        }
    }
}

impl State {
    fn holds(&self, token: &SecretString) -> bool {
        self.token.as_ref().is_some_and(|own| own.value.expose_secret() == token.expose_secret())
    }
}
