//! Lets the volumes that are alike, and that one change wakes together, use one rendering.
//!
//! A round lasts only while one of them has a refresh waiting or running, so no rendering stays in memory.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::blocked::Blocked;
use super::likeness::Likeness;
use super::rendering::{Basis, Rendering};

#[derive(Clone, Default)]
pub struct Rounds(Arc<Mutex<HashMap<Likeness, Weak<Round>>>>);

pub struct Round {
    rounds: Rounds,
    likeness: Likeness,
    last: Mutex<Option<Arc<Rendering>>>,
}

impl Rounds {
    /// Call this before the refresh waits for its turn, and keep the result until it is over.
    pub fn join(&self, likeness: Likeness) -> Arc<Round> {
        let mut rounds = self.0.lock();
        rounds.get(&likeness).and_then(Weak::upgrade).unwrap_or_else(|| {
            let round = Arc::new(Round { rounds: self.clone(), likeness, last: Mutex::default() });
            rounds.insert(likeness, Arc::downgrade(&round));
            round
        })
    }

    #[cfg(test)]
    pub fn open(&self) -> Vec<Option<Arc<Round>>> {
        self.0.lock().values().map(Weak::upgrade).collect()
    }
}

impl Round {
    /// The round's last rendering if that is of `basis`, or else a new one. A failure is never shared, because its
    /// message can name one pod's volumes.
    pub fn rendering(
        &self,
        basis: Basis,
        render: impl FnOnce(Basis) -> Result<Rendering, Blocked>,
    ) -> Result<Arc<Rendering>, Blocked> {
        // Whoever waits for this lock is of the same namespace, and would otherwise do the same work.
        let mut last = self.last.lock();
        match last.take().filter(|last| last.serves(&basis)) {
            Some(same) => Ok(last.insert(same).clone()),
            None => Ok(last.insert(Arc::new(render(basis)?)).clone()),
        }
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        let mut rounds = self.rounds.0.lock();
        // A newer round may have the key by now.
        if rounds.get(&self.likeness).is_some_and(|round| round.strong_count() == 0) {
            rounds.remove(&self.likeness);
        }
    }
}
