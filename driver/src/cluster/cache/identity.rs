//! Who reads an object for a volume, and what proves that to the API server. Tokens are held only in memory.

use std::sync::Arc;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::request::{PodIdentity, Token};

/// Whom the API server takes a reader for. Volumes share an answer only if their principals are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Principal {
    /// The service account of this name, in the object's namespace.
    ServiceAccount(String),
}

/// Who reads for one volume. The cache knows nothing else of a volume.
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

    pub fn is_expired(&self) -> bool {
        self.credential.0.lock().token.as_ref().is_none_or(|token| token.expires <= jiff::Timestamp::now())
    }

    /// Takes the token of a republish. Says whether it is a new one.
    pub fn renew(&self, token: Token) -> bool {
        self.credential.renew(token)
    }
}

/// The token that kubelet last sent for one volume.
pub struct Credential(Mutex<State>);

struct State {
    token: Option<Token>,
    /// When the API server last answered this token with 401. That can pass, so the token is kept.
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

    /// Whether there is no reason to expect a 401.
    pub(super) fn looks_good(&self) -> bool {
        let state = self.0.lock();
        state.rejected.is_none() && state.token.as_ref().is_some_and(|token| token.expires > jiff::Timestamp::now())
    }

    /// Records the API server's view of `token`, unless it has been renewed meanwhile.
    pub(super) fn record(&self, token: &SecretString, rejected: bool) {
        let mut state = self.0.lock();
        if state.holds(token) {
            state.rejected = rejected.then(Instant::now);
        }
    }
}

impl State {
    fn holds(&self, token: &SecretString) -> bool {
        self.token.as_ref().is_some_and(|own| own.value.expose_secret() == token.expose_secret())
    }
}
