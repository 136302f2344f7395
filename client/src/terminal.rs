//! Helpers that the commands share: an async runtime, and output formatting.

use std::io::{self, Write};

/// Runs a future to completion on a new single-threaded runtime.
pub fn block_on<T>(requests: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(requests)
}

/// Writes a command's result to standard output. A reader that stops early, as `head` does, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Returns the name of an enum's variant, as JSON output spells it.
pub fn word(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}

/// Formats rows as a table, with every column as wide as its widest cell and two spaces between columns.
pub fn align(rows: &[impl AsRef<[String]>]) -> String {
    let width = |column: usize| rows.iter().filter_map(|row| row.as_ref().get(column)).map(String::len).max();
    let widths: Vec<_> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in rows {
        let line: String = row.as_ref().iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        text += &format!("{}\n", line.trim_end());
    }
    text
}
