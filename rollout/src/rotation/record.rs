//! Stores the engine's ledger in the Rotations' `status.record`, and reads it back.
//!
//! A rollout can be for several Secrets. Each of their Rotations then has a copy of it, with only that Secret's version.
//! So no Rotation grows with the number of Secrets, and each can be read alone.

use std::collections::BTreeMap;

use downward_csi_model::source::ObjectName;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Rotation, Status};
use crate::plan::{Ledger, Rollout, Secret};

const FORMAT: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    format: u32,
    secret: Secret,
    rollouts: BTreeMap<String, Rollout>,
}

/// A `status.record` as JSON text with sorted keys, so that equal records have equal text. The controller holds one for
/// each Rotation, and a tree of values would take several times the memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct StoredRecord(Box<str>);

impl From<Value> for StoredRecord {
    fn from(mut value: Value) -> Self {
        value.sort_all_objects();
        Self(value.to_string().into())
    }
}

impl From<StoredRecord> for Value {
    fn from(record: StoredRecord) -> Self {
        record.0.parse().unwrap_or_default()
    }
}

/// Builds the `status.record` of one Secret's Rotation.
pub(super) fn store(ledger: &Ledger, object: &ObjectName, secret: &Secret) -> StoredRecord {
    let part = |(name, rollout): (&String, &Rollout)| {
        let halts = rollout.halts.get(object).cloned().into_iter().collect();
        (name.clone(), Rollout { change: rollout.change.only(object), halts, ..rollout.clone() })
    };
    let rollouts = ledger.rollouts.iter().filter(|(_, rollout)| rollout.change.has(object)).map(part).collect();
    json!(Record { format: FORMAT, secret: secret.clone(), rollouts }).into()
}

/// True if `new` need not be written until something else changes. That is so if users would see no difference, and a
/// controller that restarts with `stored` would find the rest out again from the pods, or by repeating a harmless request.
pub fn can_wait(stored: &Status, new: &Status) -> bool {
    let essentials = |status: &Status| {
        let mut record = serde_json::from_str::<Record>(&status.record.0).ok()?;
        (record.secret.reported, record.secret.behind) = Default::default();
        for Rollout { progress, proof, .. } in record.rollouts.values_mut() {
            (progress.is_stopping, progress.stopped_at) = Default::default();
            proof.iter_mut().for_each(|proof| proof.confirmation = Default::default());
        }
        Some((Status { record: StoredRecord::default(), ..status.clone() }, record))
    };
    essentials(stored).is_some_and(|stored| Some(stored) == essentials(new))
}

/// Loads the ledger from one namespace's Rotations. The error is the name of a Rotation whose record cannot be read.
pub fn load<'a>(rotations: impl IntoIterator<Item = &'a Rotation>) -> Result<Ledger, String> {
    let mut ledger = Ledger::default();
    let mut copies = BTreeMap::<String, Vec<Rollout>>::new();
    for rotation in rotations {
        let Some(object) = rotation.object() else { continue };
        let mut secret = Secret::default();
        if let Some(stored) = rotation.status.as_ref().map(|status| &status.record) {
            let record = serde_json::from_str::<Record>(&stored.0).ok().filter(|record| record.format == FORMAT);
            let record = record.ok_or_else(|| rotation.metadata.name.clone())?;
            secret = record.secret;
            record.rollouts.into_iter().for_each(|(name, copy)| copies.entry(name).or_default().push(copy));
        }
        ledger.secrets.insert(object, Secret { control: rotation.spec.control.clone(), ..secret });
    }
    ledger.rollouts.extend(copies.into_iter().filter_map(|(name, copies)| Some((name, merge(copies)?))));
    Ok(ledger)
}

/// Merges the copies of one rollout from several Rotations. They differ if the controller stopped between two writes,
/// and the latest copy then wins.
fn merge(mut copies: Vec<Rollout>) -> Option<Rollout> {
    let age = |copy: &Rollout| (copy.started, copy.since);
    copies.sort_by_key(|copy| (age(copy), !copy.halts.is_empty()));
    let mut whole = copies.pop()?;
    let is_halting = !whole.halts.is_empty();
    for copy in copies {
        if is_halting && (age(&copy) != age(&whole) || !copy.halts.is_empty()) {
            whole.halts.extend(copy.change.objects().cloned());
        }
        whole.change.extend(copy.change.iter().cloned());
    }
    Some(whole)
}
