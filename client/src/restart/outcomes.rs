//! Reports the outcome for each workload in a run of `restart`, as lines of text and as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::terminal::print;

/// What `restart` did with a workload. Each `String` is the reason.
#[derive(Clone, PartialEq)]
pub enum Outcome {
    Restarted,
    WouldRestart,
    LeftAlone(String),
    StillBehind(String),
    Failed(String),
}

pub struct Outcomes {
    by_workload: BTreeMap<String, Outcome>,
    /// True with `-o json`, where standard output is reserved for the JSON document.
    prints_to_stderr: bool,
}

impl Outcomes {
    pub fn new(prints_to_stderr: bool) -> Self {
        Self { by_workload: BTreeMap::new(), prints_to_stderr }
    }

    pub(super) fn get(&self, workload: &str) -> Option<&Outcome> {
        self.by_workload.get(workload)
    }

    pub fn has_failure(&self) -> bool {
        self.by_workload.values().any(|outcome| matches!(outcome, Outcome::Failed(_)))
    }

    /// Records and prints the outcome, unless it repeats the previous one. Each restart is printed, and a failure is
    /// final.
    pub(super) fn note(&mut self, workload: &str, outcome: Outcome) -> std::io::Result<()> {
        let line = match &outcome {
            Outcome::Restarted => format!("{workload} restarted\n"),
            Outcome::WouldRestart => format!("{workload} restarted (dry run)\n"),
            Outcome::LeftAlone(reason) => format!("{workload} left alone: {reason}\n"),
            Outcome::StillBehind(reason) => format!("{workload} is not rolled again: {reason}\n"),
            Outcome::Failed(reason) => format!("{workload} failed: {reason}\n"),
        };
        match self.get(workload) {
            Some(Outcome::Failed(_)) => return Ok(()),
            Some(earlier) if *earlier == outcome && outcome != Outcome::Restarted => return Ok(()),
            _ => self.by_workload.insert(workload.to_owned(), outcome),
        };
        if self.prints_to_stderr {
            eprint!("{line}");
            return Ok(());
        }
        print(&line)
    }

    pub fn to_json(&self) -> Value {
        let item = |(workload, outcome): (&String, &Outcome)| match outcome {
            Outcome::Restarted => json!({"workload": workload, "action": "restarted"}),
            Outcome::WouldRestart => json!({"workload": workload, "action": "wouldRestart"}),
            Outcome::LeftAlone(reason) => json!({"workload": workload, "action": "leftAlone", "reason": reason}),
            Outcome::StillBehind(reason) => json!({"workload": workload, "action": "restarted", "reason": reason}),
            Outcome::Failed(reason) => json!({"workload": workload, "action": "failed", "reason": reason}),
        };
        self.by_workload.iter().map(item).collect()
    }
}
