//! The task that reads one object as one principal. Only one read is in flight at a time, so an answer is never older
//! than the previous answer.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::access::{AccessState, Answer, Reading};
use super::entry::{Entry, Hint};
use super::identity::Principal;
use crate::backoff::{self, Backoff, POLL, URGENT_POLL, at};
use crate::kube::api::{collection, escape, parse};
use crate::kube::{Auth, Failure, Partial, Query, Verb};

/// The minimum interval between reads that watch events trigger. The first change is read immediately, and further
/// changes within this interval share one read.
const COALESCE: Duration = Duration::from_millis(100);

pub async fn run(entry: Arc<Entry>, access: Arc<AccessState>) {
    let (hints, unwatched) = (entry.hint.subscribe(), entry.unwatched.subscribe());
    let mut reader = Reader { entry, access, hints, unwatched, not_before: Instant::now() };
    let mut backoff = Backoff::default();
    let mut prompt = None;
    let mut had_failed = false;
    while !reader.access.is_read_wanted() {
        reader.access.prompt.notified().await;
    }
    loop {
        // The future is boxed so that an idle reader does not hold the memory that a request needs.
        let answer = Box::pin(reader.read_and_share(prompt)).await;
        let retry = match answer {
            Answer::Failed(Failure::Unauthorized) | Answer::TooLarge(_) => Retry::After(backoff.next(POLL)),
            Answer::Failed(_) => Retry::After(backoff.next(backoff::OUTAGE)),
            // An API server that is starting briefly denies everyone, so retry a 403 soon if it follows a failure.
            Answer::Forbidden if had_failed => Retry::After(URGENT_POLL),
            Answer::Forbidden => Retry::After(POLL),
            Answer::Present(_) | Answer::Absent => {
                backoff = Backoff::default();
                Retry::UnlessWatched
            }
        };
        had_failed = matches!(answer, Answer::Failed(_));
        drop(answer);
        prompt = reader.until_due(retry).await;
    }
}

#[derive(Clone, Copy)]
enum Retry {
    After(Duration),
    UnlessWatched,
}

struct Reader {
    entry: Arc<Entry>,
    access: Arc<AccessState>,
    hints: watch::Receiver<Hint>,
    unwatched: watch::Receiver<Option<Instant>>,
    not_before: Instant,
}

impl Reader {
    /// Waits until another read is due. If a watch event triggers the read, returns the time of that event.
    async fn until_due(&mut self, retry: Retry) -> Option<Instant> {
        let (ended, jitter) = (Instant::now(), backoff::jitter());
        while !self.access.is_read_wanted() {
            let longest = self.access.pace().interval();
            let due = match retry {
                Retry::After(delay) => Some(ended + delay.min(longest).mul_f64(jitter)),
                Retry::UnlessWatched => {
                    self.unwatched.borrow_and_update().map(|since| since.max(ended) + longest.mul_f64(jitter))
                }
            };
            tokio::select! {
                () = self.access.prompt.notified() => {}
                _ = self.unwatched.changed() => {}
                Some(()) = at(due) => break,
                _ = self.hints.changed() => {
                    let Hint { state, at, .. } = self.hints.borrow_and_update().clone();
                    if !state.is_some_and(|state| self.access.has(&state)) {
                        // The timer rounds up to whole milliseconds, so skip the sleep if the time has already passed.
                        if self.not_before > Instant::now() {
                            sleep_until(self.not_before).await;
                        }
                        self.not_before = Instant::now() + COALESCE;
                        return Some(at);
                    }
                }
            }
        }
        None
    }

    async fn read_and_share(&mut self, hinted: Option<Instant>) -> Answer {
        let noticed = hinted.unwrap_or_else(Instant::now);
        let _turn = self.entry.api.turn_to_read(&self.entry.key.0).await;
        // This read starts after all hints so far, so mark them as seen.
        let from_own_watch = {
            let hint = self.hints.borrow_and_update();
            hint.state.clone().filter(|_| hint.from_node && self.access.principal == Principal::Node)
        };
        let (number, is_wanted) = self.access.begin_read();
        // After etcd is restored, the same version can have different contents. A watch that has just sent an event
        // would deliver such contents itself, so a read that it triggers only needs to check the version. A first
        // publish or a poll fetches the data as well.
        let by_version = hinted.is_some() && !is_wanted;
        // An event that is not clearly newer than the last read may have been delayed, so check it with a `get`.
        let read = match from_own_watch.filter(|state| by_version && self.access.is_behind(state)) {
            Some(newer) => Ok(newer),
            None => self.read(by_version).await,
        };
        let answer = match read {
            Ok(answer) => answer,
            Err(Failure::NotFound) => Answer::Absent,
            // The API server's authoriser can learn of a pod slightly later than kubelet does. A 403 for the node is
            // therefore treated as a temporary failure and retried soon.
            Err(Failure::Forbidden) if !self.access.principal.is_node() => Answer::Forbidden,
            Err(Failure::Unauthorized) if self.access.principal == Principal::Node => {
                Answer::Failed(Failure::Unavailable("the API server does not accept the driver's token".to_owned()))
            }
            Err(failure) => Answer::Failed(failure),
        };
        if self.access.end_read(number, Reading { answer: answer.clone(), noticed }) {
            self.entry.consumers_changed.notify_one();
        }
        answer
    }

    /// Reads the object with the best available token. Only a 403 means that access is denied. After a 401, this tries
    /// the tokens of the service account's other pods, which may still be valid.
    async fn read(&self, by_version: bool) -> Result<Answer, Failure> {
        let mut first = true;
        loop {
            let consumer = self.access.best_consumer().filter(|(_, credential)| first || credential.looks_good());
            let (_, credential) = consumer.ok_or(Failure::Unauthorized)?;
            let auth = self.access.principal.auth(credential.token()).ok_or(Failure::Unauthorized)?;
            let answer = self.get(&auth, by_version).await;
            let rejected = matches!(answer, Err(Failure::Unauthorized));
            credential.record(&auth, rejected);
            if !rejected || self.access.principal.is_node() {
                return answer;
            }
            first = false;
        }
    }

    async fn get(&self, auth: &Auth, by_version: bool) -> Result<Answer, Failure> {
        let Entry { api, key: (namespace, object), bodies, .. } = &*self.entry;
        let resource = object.kind.resource();
        let uri = format!("{}/{}", collection(namespace, resource), escape(&object.name));
        if by_version {
            let query = Query::new(Verb::Get, resource, uri.clone()).metadata_only();
            let Partial { metadata } = parse(&api.fetch(&query, auth).await?)?;
            if let Some(cached) = bodies.find(&metadata.version()) {
                return Ok(Answer::Present(cached));
            }
        }
        let body = api.fetch(&Query::new(Verb::Get, resource, uri), auth).await?;
        Ok(bodies.keep(parse(&body)?)?.into())
    }
}
