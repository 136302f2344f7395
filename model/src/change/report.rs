//! The pod condition in which a node says that a pod is behind. It has names and versions, and never a digest.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::versions::Change;
use crate::pod::Pod;

/// The condition's `type`.
pub const CONDITION: &str = "downward.csi/Current";

/// The condition's `reason`, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lag {
    /// The pod was behind, and has what the API has now.
    CaughtUp,
    /// Its files have changed while it ran, and nothing shows that its programs have read them.
    Delivered,
    /// It has an earlier value.
    Old,
    /// It is behind, and a new pod like it would not start.
    Blocked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub lag: Lag,
    /// The versions that the pod lacks, or that it has caught up with.
    pub change: Change,
    /// Why it is blocked. Otherwise this is empty.
    pub cause: String,
}

impl Report {
    pub fn of(pod: &Pod) -> Option<Self> {
        let condition = pod.status.conditions.iter().find(|condition| condition.r#type == CONDITION)?;
        let (change, cause) = condition.message.split_once("; ").unwrap_or((&condition.message, ""));
        let lag = serde_json::from_value(condition.reason.as_str().into()).ok()?;
        Some(Self { lag, change: Change::parse(change), cause: cause.to_owned() })
    }

    pub fn is_behind(&self) -> bool {
        self.lag != Lag::CaughtUp
    }

    /// The condition, without its time.
    pub fn to_condition(&self) -> Value {
        let separator = if self.cause.is_empty() { "" } else { "; " };
        json!({
            "type": CONDITION,
            "status": if self.is_behind() { "False" } else { "True" },
            "reason": self.lag,
            "message": format!("{}{separator}{}", self.change, self.cause),
        })
    }
}
