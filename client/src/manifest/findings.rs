//! Collects the errors and warnings that `check` and `convert` find.

use std::collections::HashSet;
use std::fmt::{self, Display};

/// The errors and warnings to print on standard error, in the order in which they were found, without duplicates.
#[derive(Default)]
pub struct Findings {
    lines: Vec<String>,
    seen: HashSet<String>,
    has_errors: bool,
}

impl Findings {
    /// Records an error, which makes the run fail. `place` says where the error is, usually by file, line and object.
    pub fn error(&mut self, place: impl Display, message: impl Display) {
        self.has_errors = true;
        self.add(format!("error: {place}: {message}"));
    }

    /// Records a likely mistake, which does not change the exit code.
    pub fn warning(&mut self, place: impl Display, message: impl Display) {
        self.add(format!("warning: {place}: {message}"));
    }

    /// True if any error was recorded. Warnings do not count.
    pub fn has_errors(&self) -> bool {
        self.has_errors
    }

    fn add(&mut self, line: String) {
        if self.seen.insert(line.clone()) {
            self.lines.push(line);
        }
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
