//! Kubelet's calls, as a worker receives and answers them.

use futures::future::select_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::error::Error;
use crate::request::{PodIdentity, Publish, Refusal};

pub type Reply = oneshot::Sender<Result<(), Error>>;

pub enum Message {
    Publish(Box<Request>, Reply),
    Unpublish(Reply),
    Stop(Reply),
}

pub struct Request {
    pub publish: Result<Publish, Refusal>,
    /// Known even if the rest is refused.
    pub pod: Option<PodIdentity>,
    pub deadline: Instant,
}

/// The publishes that wait for a volume's first snapshot, each with its deadline.
#[derive(Default)]
pub struct Callers(Vec<(Reply, Instant)>);

impl Callers {
    pub fn add(&mut self, reply: Reply, deadline: Instant) {
        self.0.push((reply, deadline));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn answer(self, result: Result<(), Error>) {
        for (reply, _) in self.0 {
            drop(reply.send(result.clone()));
        }
    }

    /// Takes out the first publish that reaches its deadline, or whose caller goes away. Dropping this loses none.
    pub async fn first_to_leave(&mut self) -> Option<Reply> {
        if self.is_empty() {
            return None;
        }
        let leaving = self.0.iter_mut().map(|(reply, deadline)| Box::pin(timeout_at(*deadline, reply.closed())));
        let index = select_all(leaving).await.1;
        Some(self.0.swap_remove(index).0)
    }
}
