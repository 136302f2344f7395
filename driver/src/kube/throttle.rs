//! Requests that must not be sent yet, because of what the API server last answered.

use std::collections::HashMap;
use std::time::Duration;

use downward_csi_model::source::Digest;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

use crate::backoff::{POLL, URGENT_POLL};

/// Bounds what a mistaken `Retry-After` can cost, and how long a token that is no longer tried is remembered.
const LONGEST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Throttle {
    /// The end of each `Retry-After`, by what was asked for. Holding back more than that would let one namespace's
    /// requests delay another's, since the driver's own token serves them all.
    throttled: Mutex<HashMap<String, Instant>>,
    /// The tokens that got a 401, by digest. The API server closes the connection with each 401, and that connection
    /// is every namespace's, so such a token is tried by one request at a time and with growing pauses.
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
        throttled.insert(subject.to_owned(), Instant::now() + retry_after.min(LONGEST));
    }

    /// Whether a request with `token` may be sent now. If it is one that was refused, this uses up its next try.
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
            refused.retain(|_, backoff| backoff.next_try.elapsed() < LONGEST);
            refused.entry(key).or_insert(TokenBackoff { next_try: Instant::now() + URGENT_POLL, pause: URGENT_POLL });
        }
    }
}

fn digest(token: &SecretString) -> Digest {
    Digest::of(token.expose_secret().as_bytes())
}
