//! Counts the memory that the cache and the tmpfs mounts hold, against the namespace and node limits.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::limits::{Exceeded, Limit, Limits};

/// Where counted memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// In the driver's own process.
    Cache,
    /// In the kernel, for the volumes' files.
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
    /// A budget of which nothing is spent.
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self { limits, ledger: Mutex::default() })
    }

    /// Opens a charge of no bytes.
    pub fn charge(self: &Arc<Self>, namespace: &str, holder: Holder) -> Charge {
        Charge { budget: self.clone(), namespace: namespace.to_owned(), holder, bytes: 0 }
    }

    /// The bytes that all namespaces hold there.
    pub fn held(&self, holder: Holder) -> u64 {
        self.ledger.lock().by_holder[holder as usize]
    }
}

/// Bytes that count against a namespace until this is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    namespace: String,
    holder: Holder,
    bytes: u64,
}

impl Charge {
    /// Adds `bytes`, unless that would pass a limit.
    pub fn grow(&mut self, bytes: u64) -> Result<(), Exceeded> {
        let Budget { limits, ledger } = &*self.budget;
        let mut ledger = ledger.lock();
        let namespace = ledger.by_namespace.get(&self.namespace).copied().unwrap_or(0);
        limits.check(Limit::NamespaceBytes, namespace + bytes)?;
        limits.check(Limit::NodeBytes, ledger.by_holder.iter().sum::<u64>() + bytes)?;
        ledger.replace(self, self.bytes + bytes);
        self.bytes += bytes;
        Ok(())
    }

    /// Records what is in fact held, whatever the limits say.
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
}
