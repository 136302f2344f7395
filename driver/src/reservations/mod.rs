//! The memory that is reserved for pods whose volumes are not all mounted yet. `volumes::admission` makes the
//! reservations.

mod table;

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::table::Table;
pub use self::table::{Needs, Step};

#[derive(Default)]
pub struct Reservations {
    pub table: Mutex<Table>,
    /// The UIDs of the pods that had volumes when the driver started. The first admission takes the set, and leaves
    /// `None`.
    pub inherited: Mutex<Option<HashSet<String>>>,
    pub changed: Notify,
}

impl Reservations {
    pub fn set_inherited(&self, uids: HashSet<String>) {
        *self.inherited.lock() = Some(uids);
    }
}
