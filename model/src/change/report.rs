//! The pod conditions with which a node reports that a pod is behind, which means that it may have an old value. They
//! contain names and versions, and never a digest.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::versions::Change;
use crate::pod::Pod;

/// The `type` of the condition that says whether a pod is behind. Its message is only a list of versions.
pub const CONDITION: &str = "downward.csi/Current";
/// The `type` of the condition that explains why a replacement pod would not start. Only a blocked pod has it.
pub const REPLACEABLE: &str = "downward.csi/Replaceable";

/// The `reason` of [`CONDITION`], from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lag {
    /// The pod was behind, and now has the current values.
    CaughtUp,
    /// The pod's files changed while it was running, and there is no evidence that its programs have reread them.
    Delivered,
    /// The pod has an old value.
    Old,
    /// The pod is behind, and a replacement pod would not start.
    Blocked,
}

/// The combined content of a pod's [`CONDITION`] and [`REPLACEABLE`] conditions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub lag: Lag,
    /// The versions that the pod lacks, or that it has caught up with.
    pub change: Change,
    /// Why a replacement pod would not start. Empty unless `lag` is [`Lag::Blocked`].
    pub cause: String,
}

impl Report {
    pub fn of(pod: &Pod) -> Option<Self> {
        let find = |kind: &str| pod.status.conditions.iter().find(|condition| condition.r#type == kind);
        let current = find(CONDITION)?;
        let lag = serde_json::from_value(current.reason.as_str().into()).ok()?;
        // Release 3571b58 wrote the cause after the versions, and had no second condition.
        let (change, cause) = current.message.split_once("; ").unwrap_or_else(|| {
            let replaceable = find(REPLACEABLE).filter(|_| lag == Lag::Blocked);
            (&current.message, replaceable.map_or("", |condition| &condition.message))
        });
        Some(Self { lag, change: Change::parse(change), cause: cause.to_owned() })
    }

    pub fn is_behind(&self) -> bool {
        self.lag != Lag::CaughtUp
    }

    /// Returns the `conditions` of a strategic merge patch that replaces `before` with `after`. `None` means no report.
    pub fn patch(before: Option<&Self>, after: Option<&Self>, now: Timestamp) -> [Value; 2] {
        let current = |report: &Self| {
            let status = if report.is_behind() { "False" } else { "True" };
            Some(json!({"status": status, "reason": report.lag, "message": report.change}))
        };
        let replaceable = |report: &Self| {
            (report.lag == Lag::Blocked)
                .then(|| json!({"status": "False", "reason": "NewPodsWouldNotStart", "message": report.cause}))
        };
        let item = |kind: &str, before: Option<Value>, after: Option<Value>| {
            let Some(mut after) = after else { return json!({"type": kind, "$patch": "delete"}) };
            after["type"] = kind.into();
            if before.is_none_or(|before| before["status"] != after["status"]) {
                after["lastTransitionTime"] = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into();
            }
            after
        };
        [
            item(CONDITION, before.and_then(current), after.and_then(current)),
            item(REPLACEABLE, before.and_then(replaceable), after.and_then(replaceable)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocked() -> Report {
        let cause = "new pods would not start: the key \"key\" of Secret \"db\" does not exist".to_owned();
        Report { lag: Lag::Blocked, change: Change::parse("secret/db@414"), cause }
    }

    fn read(conditions: &Value) -> Option<Report> {
        Report::of(&serde_json::from_value(json!({"metadata": {}, "status": {"conditions": conditions}})).unwrap())
    }

    #[test]
    fn a_condition_that_release_3571b58_wrote_is_read_whole() {
        let stored = serde_json::from_str(include_str!("fixtures/3571b58.json")).unwrap();
        assert_eq!(read(&stored), Some(blocked()));
    }

    #[test]
    fn the_cause_is_written_apart_from_the_versions_and_read_back() {
        let report = Report { cause: "one sentence; and secret/other@9".to_owned(), ..blocked() };
        let conditions = json!(Report::patch(None, Some(&report), Timestamp::UNIX_EPOCH));
        assert_eq!(conditions[0]["message"], "secret/db@414");
        assert_eq!(read(&conditions), Some(report));
    }

    #[test]
    fn the_end_of_a_block_removes_the_cause_and_keeps_the_transition_time() {
        let old = Report { lag: Lag::Old, cause: String::new(), ..blocked() };
        let [current, replaceable] = Report::patch(Some(&blocked()), Some(&old), Timestamp::UNIX_EPOCH);
        assert_eq!(current, json!({"type": CONDITION, "status": "False", "reason": "Old", "message": "secret/db@414"}));
        assert_eq!(replaceable, json!({"type": REPLACEABLE, "$patch": "delete"}));
    }
}
