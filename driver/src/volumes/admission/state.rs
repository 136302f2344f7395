//! What the admissions of a node's pods share.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::claims::Claims;

#[derive(Default)]
pub struct Admission {
    pub(super) claims: Mutex<Claims>,
    /// The UIDs of the pods that had volumes when the driver started, until the first admission.
    pub(super) inherited: Mutex<Option<HashSet<String>>>,
    pub(super) changed: Notify,
}

impl Admission {
    pub fn set_inherited(&self, uids: HashSet<String>) {
        *self.inherited.lock() = Some(uids);
    }
}
