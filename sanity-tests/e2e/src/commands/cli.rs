//! Runs the commands that users run on their own machine, such as `holders`.

use std::process::Command;

use serde_json::Value;

use crate::cluster::api;
use crate::drivers::rig::Rig;
use crate::workloads::namespace::Namespace;

/// The exit status and the output of a finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().expect("run a command");
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { code: output.status.code().expect("an exit status, not a signal"), out, err }
    }

    /// Checks the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}", self.out, self.err);
        self
    }

    /// Asserts that standard output or standard error contains `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.out.contains(words) || self.err.contains(words), "no {words:?} in:\n{}{}", self.out, self.err);
        self
    }

    /// The rows under `holders`, from a command that had `-o json`.
    #[track_caller]
    pub fn holders(&self) -> Vec<Value> {
        let mut document: Value = serde_json::from_str(&self.out).unwrap_or_default();
        match document["holders"].take() {
            Value::Array(rows) => rows,
            _ => panic!("no holders in:\n{}{}", self.out, self.err),
        }
    }

    /// One line for each row under `holders`, made of these fields with spaces between them. The lines are sorted.
    #[track_caller]
    pub fn columns(&self, fields: &[&str]) -> Vec<String> {
        let line = |row: &Value| {
            let present = fields.iter().map(|field| &row[field]).filter(|value| !value.is_null());
            present.map(api::text).collect::<Vec<_>>().join(" ")
        };
        let mut lines: Vec<_> = self.holders().iter().map(line).collect();
        lines.sort();
        lines
    }
}

impl Namespace {
    /// Runs `downward-csi` in this namespace, as the cluster's administrator. `line` is split at spaces into arguments.
    pub fn cli(&self, line: &str) -> Ran {
        Ran::of(Command::new(Rig::binary()).args(line.split(' ')).args(["-n", &self.name]))
    }
}
