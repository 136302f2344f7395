//! The commands that talk to a cluster, through the binary, against an API server that the test scripts.
//!
//! These are the cases that a real server will not produce on demand. The end-to-end tests have the rest.
#![cfg(test)]

mod faults;
mod input;
mod kubeconfigs;
mod rotations;
mod server;

use std::process::Command;

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_downward-csi");

#[derive(Debug, PartialEq)]
struct Outcome {
    code: i32,
    out: String,
    err: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().expect("an exit code, not a signal"), out, err }
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// Asserts that the command could not run, and that its error contains these words.
    #[track_caller]
    fn assert_not_asked(&self, words: &str) {
        assert!(self.code == 2 && self.out.is_empty() && self.err.contains(words), "{self:?}");
    }
}
