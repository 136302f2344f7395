//! Delays the removal of an optional object's files when the object disappears. `kubectl replace --force` deletes an
//! object and then recreates it, and a program must not find its file missing in between.

use std::collections::BTreeMap;
use std::time::Duration;

use downward_csi_model::render::Meta;
use downward_csi_model::source::{Kind, ObjectName};
use tokio::time::Instant;

use super::inputs::Objects;

const GRACE: Duration = Duration::from_secs(10);

/// When each missing object of the mounted snapshot was first found to be missing.
#[derive(Default)]
pub struct Absences(BTreeMap<ObjectName, Instant>);

impl Absences {
    /// The time until which to wait for the objects that are in `mounted` but not in `now`. `None` if no object is
    /// missing, or if the wait is over.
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
