//! The token that kubelet last sent for one volume. It is held only in memory.

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::request::Token;

pub struct Credential(Mutex<State>);

struct State {
    token: Option<Token>,
    /// When the API server last answered this token with 401. That can pass, so the token is kept.
    rejected: Option<Instant>,
}

impl Credential {
    pub fn new(token: Option<Token>) -> Self {
        Self(Mutex::new(State { token, rejected: None }))
    }

    /// Says whether `token` is a new one.
    pub fn renew(&self, token: Token) -> bool {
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
