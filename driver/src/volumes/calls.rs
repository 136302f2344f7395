//! Kubelet's calls, as a worker receives and answers them.

use std::collections::HashMap;

use downward_csi_model::call::{Call, PodIdentity, Publish, Target, Token};
use downward_csi_model::policy::Policy;
use downward_csi_model::syntax::Refusal;
use futures::future::select_all;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::error::Error;

pub type Reply = oneshot::Sender<Result<(), Error>>;

pub enum Message {
    /// A publish whose answer kubelet is waiting for, with the deadline for that answer.
    Publish(Box<Request>, Reply, Instant),
    /// A repeated publish of a mounted volume. Kubelet is not waiting for an answer.
    Republished(Box<Request>),
    Unpublish(Reply),
    Stop(Reply),
}

/// A publish whose attributes have not been parsed yet. Parsing can be slow, and most publishes are repeats that do not
/// need it.
pub struct Request {
    /// The pod that the call names. `None` if the call names no pod, or not the pod that the target belongs to.
    pub pod: Option<PodIdentity>,
    pub token: Option<Token>,
    context: HashMap<String, String>,
    secrets: HashMap<String, String>,
    read_only: bool,
    mount_group: String,
}

impl Request {
    pub fn new(call: &Call, target: &Target) -> Box<Self> {
        Box::new(Self {
            pod: PodIdentity::parse(call.context).ok().filter(|pod| pod.uid == target.pod_uid()),
            token: call.token(),
            context: call.context.clone(),
            secrets: call.secrets.clone(),
            read_only: call.read_only,
            mount_group: call.mount_group.to_owned(),
        })
    }

    pub fn parse(&self, target: &Target, policy: &Policy) -> Result<Publish, Refusal> {
        let Self { context, secrets, read_only, mount_group, .. } = self;
        Publish::parse(&Call { context, secrets, read_only: *read_only, mount_group }, target, policy)
    }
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

    /// Waits until a publish reaches its deadline or its caller goes away, and removes and returns it. This is
    /// cancel-safe.
    pub async fn first_to_leave(&mut self) -> Option<Reply> {
        if self.is_empty() {
            return None;
        }
        let leaving = self.0.iter_mut().map(|(reply, deadline)| Box::pin(timeout_at(*deadline, reply.closed())));
        let index = select_all(leaving).await.1;
        Some(self.0.swap_remove(index).0)
    }
}
