//! Tracks, for each object of one pod, the version at which the data that the pod uses last changed. No I/O.

use std::collections::BTreeMap;

use downward_csi_model::change::{Report, Revision};
use downward_csi_model::source::ObjectName;

use crate::store::{RouteDigests, UsedData};

#[derive(Default)]
pub struct Revisions(BTreeMap<ObjectName, Known>);

struct Known {
    /// The object's `resourceVersion` at the last read, or `Deleted`. `None` until this driver process has read the
    /// object.
    latest: Option<Revision>,
    /// The digests of the data that the pod uses, and the version at which that data appeared. After the object is
    /// deleted, this is kept only if the pod was behind on that data. Recreating the object with the same data then
    /// does not count as a new change for the pod.
    used: Option<UsedData>,
}

impl Revisions {
    /// Restores the state that an earlier driver process stored.
    pub fn resume(stored: &[(ObjectName, UsedData)]) -> Self {
        Self(
            stored
                .iter()
                .map(|(name, used)| (name.clone(), Known { latest: None, used: Some(used.clone()) }))
                .collect(),
        )
    }

    pub fn has(&self, name: &ObjectName) -> bool {
        self.0.contains_key(name)
    }

    /// Records that the object is at `version`, and that the data which the pod uses has these digests.
    pub fn note_version(&mut self, name: &ObjectName, version: u128, digests: RouteDigests) {
        let earlier = self.0.remove(name).and_then(|known| known.used);
        // A route is missing from `digests` if kubelet has not yet republished its volume. Such a route keeps its
        // earlier digest.
        let is_same = |earlier: &UsedData| digests.iter().all(|(route, now)| earlier.digests.get(route) == Some(now));
        // After etcd is restored, the earlier version can be higher than any version that the object has had.
        let earlier = earlier.filter(|earlier| is_same(earlier) && earlier.since <= version);
        let used = earlier.unwrap_or(UsedData { digests, since: version });
        self.0.insert(name.clone(), Known { latest: Some(Revision::Version(version)), used: Some(used) });
    }

    /// Copies another pod's record of an object that has not been read for this pod yet.
    pub fn adopt(&mut self, name: &ObjectName, used: UsedData) {
        self.0.insert(name.clone(), Known { latest: None, used: Some(used) });
    }

    /// Records that the object does not exist. `report` is the pod's current report.
    pub fn note_deletion(&mut self, name: &ObjectName, report: Option<&Report>) {
        let known = self.0.entry(name.clone()).or_insert(Known { latest: None, used: None });
        let was_deleted = known.latest.replace(Revision::Deleted) == Some(Revision::Deleted);
        if !was_deleted && !report.is_some_and(|it| it.is_behind() && it.change.of(name).next().is_some()) {
            known.used = None;
        }
    }

    /// Returns the record of the data that the pod uses from an object, if the object has been read and exists.
    pub fn used(&self, name: &ObjectName) -> Option<&UsedData> {
        self.0.get(name).filter(|known| matches!(known.latest, Some(Revision::Version(_))))?.used.as_ref()
    }

    /// The revision to report for each object that has been read.
    pub fn all(&self) -> BTreeMap<ObjectName, Revision> {
        let revision = |known: &Known| match known.latest? {
            Revision::Deleted => Some(Revision::Deleted),
            Revision::Version(_) => Some(Revision::Version(known.used.as_ref()?.since)),
        };
        self.0.iter().filter_map(|(name, known)| Some((name.clone(), revision(known)?))).collect()
    }

    /// Returns the state that must be stored so that a restarted driver keeps reporting the versions in `report`.
    pub fn to_store(&self, report: &Report) -> Vec<(ObjectName, UsedData)> {
        let named = self.0.iter().filter(|(name, _)| report.is_behind() && report.change.of(name).next().is_some());
        named.filter_map(|(name, known)| Some((name.clone(), known.used.clone()?))).collect()
    }

    /// Lowers each version in the report to at most its object's current version. A reported version can be higher
    /// after etcd is restored.
    pub fn capped(&self, report: Report) -> Report {
        let cap =
            |(name, revision): &(ObjectName, Revision)| match (revision, self.0.get(name).and_then(|it| it.latest)) {
                (Revision::Version(_), Some(latest)) => (name.clone(), latest.min(*revision)),
                _ => (name.clone(), *revision),
            };
        Report { change: report.change.iter().map(cap).collect(), ..report }
    }
}

#[cfg(test)]
mod tests {
    use downward_csi_model::change::{Change, Lag};
    use downward_csi_model::source::Kind;

    use super::*;

    fn db() -> ObjectName {
        ObjectName { kind: Kind::Secret, name: "db".to_owned() }
    }

    fn report(lag: Lag, change: &str) -> Report {
        Report { lag, change: Change::parse(change), cause: String::new() }
    }

    /// Notes a version of `db`, and returns the revision to report.
    fn note(revisions: &mut Revisions, version: u128, digests: &[(&str, u128)]) -> Revision {
        revisions.note_version(&db(), version, digests.iter().map(|(route, it)| ((*route).to_owned(), *it)).collect());
        revisions.all()[&db()]
    }

    #[test]
    fn only_a_change_of_used_data_raises_the_version_and_a_revert_is_such_a_change() {
        let mut revisions = Revisions::default();
        let reported =
            [(10, 1), (11, 1), (12, 2), (13, 2), (14, 1)].map(|(at, it)| note(&mut revisions, at, &[("", it)]));
        assert_eq!(reported, [10, 10, 12, 12, 14].map(Revision::Version));
    }

    #[test]
    fn after_a_restore_of_etcd_no_version_is_higher_than_the_objects() {
        let mut revisions = Revisions::default();
        note(&mut revisions, 900, &[("", 1)]);
        assert_eq!(note(&mut revisions, 400, &[("", 1)]), Revision::Version(400));
        for lag in [Lag::Old, Lag::CaughtUp] {
            let capped = revisions.capped(report(lag, "secret/db@900, secret/other@900"));
            assert_eq!(capped, report(lag, "secret/db@400, secret/other@900"));
        }
        assert_eq!(revisions.capped(report(Lag::CaughtUp, "secret/db@7")), report(Lag::CaughtUp, "secret/db@7"));
    }

    #[test]
    fn an_object_that_is_created_anew_keeps_its_version_only_for_a_pod_that_lacked_its_data() {
        for (before, expected) in [(Some(report(Lag::Old, "secret/db@10")), 10), (None, 20)] {
            let mut revisions = Revisions::default();
            note(&mut revisions, 10, &[("", 1)]);
            revisions.note_deletion(&db(), before.as_ref());
            revisions.note_deletion(&db(), Some(&report(Lag::Blocked, "secret/db@deleted")));
            assert_eq!(revisions.all()[&db()], Revision::Deleted);
            assert_eq!(note(&mut revisions, 20, &[("", 1)]), Revision::Version(expected));
        }
    }

    #[test]
    fn a_restarted_driver_keeps_the_version_until_some_route_shows_a_change() {
        for (of_volume, expected) in [(2, 10), (3, 20)] {
            let mut before = Revisions::default();
            note(&mut before, 10, &[("", 1), ("v", 2)]);
            let mut revisions = Revisions::resume(&before.to_store(&report(Lag::Old, "secret/db@10")));
            assert!(revisions.all().is_empty());
            assert_eq!(note(&mut revisions, 20, &[("", 1)]), Revision::Version(10));
            assert_eq!(note(&mut revisions, 20, &[("", 1), ("v", of_volume)]), Revision::Version(expected));
        }
    }
}
