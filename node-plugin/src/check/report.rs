//! The errors and warnings of a run.

use std::collections::HashSet;
use std::fmt::{self, Display};

#[derive(Default)]
pub struct Report {
    lines: Vec<String>,
    seen: HashSet<String>,
    has_errors: bool,
}

impl Report {
    pub fn error(&mut self, place: impl Display, message: impl Display) {
        self.has_errors = true;
        self.add(format!("error: {place}: {message}"));
    }

    pub fn warning(&mut self, place: impl Display, message: impl Display) {
        self.add(format!("warning: {place}: {message}"));
    }

    pub fn has_errors(&self) -> bool {
        self.has_errors
    }

    fn add(&mut self, line: String) {
        if self.seen.insert(line.clone()) {
            self.lines.push(line);
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
