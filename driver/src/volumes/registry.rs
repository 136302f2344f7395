//! The node's volumes by target path, with each worker's inbox and status.

use std::collections::HashMap;
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::render::Meta;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::calls::{Message, Reply};
use super::error::Error;
use super::rendering::Batches;
use super::report::Status;

pub struct Registry {
    pub workers: HashMap<Target, Handle>,
    /// The volumes that an earlier run of the driver mounted, and that kubelet has not published or unpublished since.
    /// A damaged volume has no metadata.
    pub inherited: HashMap<Target, Option<Arc<Meta>>>,
    pub stopping: bool,
    /// Lets the workers share their renderings.
    pub batches: Batches,
}

pub struct Handle {
    /// Sends messages to the worker. They are boxed because even an empty channel allocates room for 32.
    pub inbox: mpsc::UnboundedSender<Box<Message>>,
    /// The volume's status. Only the worker writes it, and the worker never reads it.
    pub status: Arc<Mutex<Status>>,
}

impl Registry {
    pub fn new(inherited: HashMap<Target, Option<Arc<Meta>>>) -> Self {
        Self { workers: HashMap::new(), inherited, stopping: false, batches: Batches::default() }
    }

    pub fn statuses(&self) -> Vec<(Target, Status)> {
        let workers = self.workers.iter().map(|(target, handle)| (target, handle.status.lock().clone()));
        let inherited = self.inherited.iter().map(|(target, meta)| (target, Status::inherited(meta.clone())));
        workers.chain(inherited).map(|(target, status)| (target.clone(), status)).collect()
    }
}

impl Handle {
    pub fn send(&self, message: impl FnOnce(Reply) -> Message) -> oneshot::Receiver<Result<(), Error>> {
        let (reply, answer) = oneshot::channel();
        // If the worker has gone, the reply is dropped with the message, and `answer` ends with an error.
        drop(self.inbox.send(Box::new(message(reply))));
        answer
    }
}
