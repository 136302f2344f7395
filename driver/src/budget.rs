//! Accounts for the memory that the cache and the tmpfs mounts use, and enforces the namespace and node limits.

use std::collections::HashMap;
use std::sync::Arc;

use downward_csi_model::limits::{Exceeded, Limit, Limits};
use parking_lot::Mutex;

/// The minimum allowance of a namespace. The allowance is the memory that a namespace may use even when the node is at
/// its limit, and is normally 1/1024 of that limit. This minimum is enough for two volumes with owners and topology.
const MIN_ALLOWANCE: u64 = 128 << 10;

/// How much of its namespace's limit a charge may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    /// Up to half of the limit. This is for work that can wait, so that the other half stays free for a rotation.
    Half,
    Limit,
    /// Up to this many bytes over the limit. The amount is the size of the files that the new files replace.
    Overdraft(u64),
}

/// Where the accounted memory is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The cache in the driver's own process.
    Cache,
    /// The tmpfs mounts that hold the volumes' files, in kernel memory.
    Tmpfs,
}

/// The memory that each namespace holds on the node.
pub struct Budget {
    limits: Limits,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    by_namespace: HashMap<String, u64>,
    by_holder: [u64; 2],
}

impl Budget {
    /// Creates a budget with no memory in use.
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, ledger: Mutex::default() })
    }

    /// Creates a charge of zero bytes against `namespace`.
    pub fn charge(self: &Arc<Self>, namespace: &str, holder: Holder) -> Charge {
        Charge { budget: self.clone(), namespace: namespace.to_owned(), holder, bytes: 0 }
    }

    /// Checks that `namespace` could use `bytes` more, even if other namespaces first used `elsewhere` more bytes.
    pub(crate) fn has_room(&self, namespace: &str, bytes: u64, elsewhere: u64) -> Result<(), Exceeded> {
        self.ledger.lock().check(&self.limits, namespace, bytes, elsewhere, Room::Limit)
    }

    /// Returns the bytes that `holder` holds for all namespaces together.
    pub fn held(&self, holder: Holder) -> u64 {
        self.ledger.lock().by_holder[holder as usize]
    }
}

/// An amount of memory that counts against a namespace's limit until the charge is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    namespace: String,
    holder: Holder,
    bytes: u64,
}

impl Charge {
    /// Adds `bytes` to the charge, unless that would exceed a limit.
    pub fn grow(&mut self, bytes: u64) -> Result<(), Exceeded> {
        self.grow_within(bytes, Room::Limit)
    }

    pub(crate) fn grow_within(&mut self, bytes: u64, room: Room) -> Result<(), Exceeded> {
        let mut ledger = self.budget.ledger.lock();
        ledger.check(&self.budget.limits, &self.namespace, bytes, 0, room)?;
        ledger.replace(self, self.bytes + bytes);
        self.bytes += bytes;
        Ok(())
    }

    pub(crate) fn shrink(&mut self, bytes: u64) {
        self.set(self.bytes.saturating_sub(bytes));
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Sets the charge to the memory that is actually in use, even if that exceeds a limit.
    pub fn set(&mut self, bytes: u64) {
        self.budget.ledger.lock().replace(self, bytes);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Ledger {
    /// Checks that `namespace` may use `bytes` more, assuming that other namespaces use `elsewhere` more bytes.
    fn check(&self, limits: &Limits, namespace: &str, bytes: u64, elsewhere: u64, room: Room) -> Result<(), Exceeded> {
        let namespace = self.by_namespace.get(namespace).copied().unwrap_or(0) + bytes;
        let counted = match room {
            Room::Half => namespace * 2,
            Room::Limit => namespace,
            Room::Overdraft(replaced) => namespace.saturating_sub(replaced),
        };
        limits.check(Limit::NamespaceBytes, counted)?;
        // The allowance is capped at a quarter of the node's limit, so that a very small limit still has an effect.
        let allowance = (limits.node_bytes / 1024).max(MIN_ALLOWANCE).min(limits.node_bytes / 4);
        if namespace > allowance {
            limits.check(Limit::NodeBytes, self.by_holder.iter().sum::<u64>() + bytes + elsewhere)?;
        }
        Ok(())
    }

    fn replace(&mut self, charge: &Charge, bytes: u64) {
        let holder = &mut self.by_holder[charge.holder as usize];
        *holder = *holder - charge.bytes + bytes;
        let namespace = self.by_namespace.remove(&charge.namespace).unwrap_or(0) - charge.bytes + bytes;
        if namespace > 0 {
            self.by_namespace.insert(charge.namespace.clone(), namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_namespace_leaves_room_for_others_up_to_the_nodes_limit() {
        let budget = Budget::new(Limits { namespace_bytes: 10, node_bytes: 15, ..Limits::DEFAULT });
        let mut cached = budget.charge("a", Holder::Cache);
        cached.grow(10).unwrap();
        assert_eq!(budget.charge("a", Holder::Tmpfs).grow(1).unwrap_err().limit, Limit::NamespaceBytes);

        let mut other = budget.charge("b", Holder::Tmpfs);
        other.grow(5).unwrap();
        assert_eq!(other.grow(1).unwrap_err().limit, Limit::NodeBytes);

        drop(cached);
        other.grow(1).unwrap();
        assert_eq!((budget.held(Holder::Cache), budget.held(Holder::Tmpfs)), (0, 6));
    }

    #[test]
    fn on_a_full_node_each_namespace_still_has_its_allowance() {
        let budget = Budget::new(Limits::DEFAULT);
        let mut full = ["a", "b", "c", "d"].map(|namespace| budget.charge(namespace, Holder::Tmpfs));
        full.iter_mut().for_each(|charge| charge.grow(256 << 20).unwrap());
        let mut small = budget.charge("e", Holder::Tmpfs);
        small.grow(1 << 20).unwrap();
        assert_eq!(small.grow(1).unwrap_err().limit, Limit::NodeBytes);
    }
}
