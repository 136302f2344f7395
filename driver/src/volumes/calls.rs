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
    /// A publish that kubelet waits for, until this deadline.
    Publish(Box<Request>, Reply, Instant),
    /// A publish of a mounted volume, which has been answered already.
    Republished(Box<Request>),
    Unpublish(Reply),
    Stop(Reply),
}

/// A publish whose attributes are not parsed yet. That can take long, and most publishes are repeats that need not.
pub struct Request {
    /// `None` if the call does not name the pod of its target.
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
