//! Puts off the loss of an optional object. `kubectl replace --force` deletes an object and then creates it, and a program
//! must not find its file missing in between.

use std::collections::BTreeMap;
use std::time::Duration;

use downward_csi_model::render::Meta;
use downward_csi_model::source::{Kind, ObjectName};
use tokio::time::Instant;

use super::inputs::Objects;

const GRACE: Duration = Duration::from_secs(10);

/// Since when each object of the mounted snapshot has been absent.
#[derive(Default)]
pub struct Absences(BTreeMap<ObjectName, Instant>);

impl Absences {
    /// Until when the volume waits for the objects that `mounted` has and `now` lacks, if it still does.
    pub fn awaited_until(&mut self, mounted: Option<&Meta>, now: &Objects) -> Option<Instant> {
        let had = mounted.into_iter().flat_map(|meta| &meta.sources);
        let had =
            had.filter_map(|source| Some(ObjectName { kind: Kind::parse(&source.kind)?, name: source.name.clone() }));
        let since = |name: ObjectName| {
            let since = self.0.get(&name).copied().unwrap_or_else(Instant::now);
            (name, since)
        };
        self.0 = had.filter(|name| !now.contains_key(name)).map(since).collect();
        self.0.values().max().map(|since| *since + GRACE).filter(|until| *until > Instant::now())
    }
}
