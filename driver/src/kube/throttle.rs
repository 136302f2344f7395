//! Delays requests after the API server has responded with `Retry-After` or has rejected a token.

use std::collections::HashMap;
use std::time::Duration;

use downward_csi_model::source::Digest;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::backoff::{POLL, URGENT_POLL};

/// The longest `Retry-After` that is honoured, and how long a rejected token is remembered once it is no longer tried.
const MAX_DELAY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Throttle {
    /// When each `Retry-After` expires, by the path and selector of the request. The delay applies only to the same
    /// path and selector. The driver's own token serves all namespaces, so a broader delay would let one namespace's
    /// requests hold up another's.
    throttled: Mutex<HashMap<String, Instant>>,
    /// The tokens that were rejected with a 401, by digest. Each 401 makes the API server close the connection, which
    /// all namespaces share. So a rejected token is retried by only one request at a time, with increasing delays.
    refused: Mutex<HashMap<Digest, TokenBackoff>>,
}

struct TokenBackoff {
    next_try: Instant,
    pause: Duration,
}

impl Throttle {
    pub fn throttled_until(&self, subject: &str) -> Option<Instant> {
        self.throttled.lock().get(subject).copied().filter(|until| *until > Instant::now())
    }

    pub fn hold_back(&self, subject: &str, retry_after: Duration) {
        let mut throttled = self.throttled.lock();
        throttled.retain(|_, until| *until > Instant::now());
        throttled.insert(subject.to_owned(), Instant::now() + retry_after.min(MAX_DELAY));
    }

    /// Whether a request with `token` may be sent now. For a rejected token, returning true uses up its next retry.
    pub fn admit(&self, token: &SecretString) -> bool {
        let key = digest(token);
        let mut refused = self.refused.lock();
        let Some(backoff) = refused.get_mut(&key) else { return true };
        let is_due = backoff.next_try <= Instant::now();
        if is_due {
            backoff.pause = (backoff.pause * 2).min(POLL);
            backoff.next_try = Instant::now() + backoff.pause;
        }
        is_due
    }

    /// Records whether the API server has accepted `token`.
    pub fn record(&self, token: &SecretString, accepted: bool) {
        let key = digest(token);
        let mut refused = self.refused.lock();
        if accepted {
            refused.remove(&key);
        } else {
            refused.retain(|_, backoff| backoff.next_try.elapsed() < MAX_DELAY);
            refused.entry(key).or_insert(TokenBackoff { next_try: Instant::now() + URGENT_POLL, pause: URGENT_POLL });
        }
    }
}

fn digest(token: &SecretString) -> Digest {
    Digest::of(token.expose_secret().as_bytes())
}
