//! Fits text to the terminal, and redraws it in place.

use std::io;

use console::Term;

/// The indent of a wrapped line whose last column starts too far to the right.
const SHORT_INDENT: usize = 6;

/// Standard output, when it is a terminal that can move its cursor.
pub struct Screen {
    term: Term,
    /// The lines that the last call of `redraw` left above the cursor.
    drawn: Vec<String>,
}

impl Screen {
    pub fn open() -> Option<Self> {
        let (term, is_dumb) = (Term::buffered_stdout(), std::env::var_os("TERM").is_some_and(|name| name == "dumb"));
        (term.is_term() && !is_dumb).then_some(Self { term, drawn: Vec::new() })
    }

    /// Breaks each line that is wider than the terminal.
    pub fn wrap(&self, text: &str) -> Vec<String> {
        text.lines().flat_map(|line| wrap(line, self.term.size().1.into())).collect()
    }

    /// Replaces the text that the previous call drew. The cursor cannot reach lines that have scrolled away, so a text
    /// that is taller than the terminal is truncated.
    pub fn redraw(&mut self, text: &str) -> io::Result<()> {
        let (height, width) = self.term.size();
        let (mut lines, room) = (self.wrap(text), usize::from(height).saturating_sub(1).max(2));
        if lines.len() > room {
            let left_out = lines.split_off(room - 1).len();
            lines.push(format!("({left_out} more lines)"));
        }
        if lines != self.drawn {
            // A terminal that has become narrower has wrapped the old lines again.
            let rows = |line: &String| line.chars().count().div_ceil(width.max(1).into()).max(1);
            self.term.clear_last_lines(self.drawn.iter().map(rows).sum())?;
            lines.iter().try_for_each(|line| self.term.write_line(line))?;
            self.drawn = lines;
        }
        self.term.flush()
    }
}

/// Wraps a line between words. If the line is a table row, its continuation lines start under the last column.
fn wrap(line: &str, width: usize) -> Vec<String> {
    let last_column = line.rfind("  ").map_or(0, |gap| gap + 2);
    let indent = if last_column <= width * 2 / 3 { last_column } else { SHORT_INDENT.min(width / 2) };
    let (mut lines, mut rest) = (Vec::new(), line.to_owned());
    while let Some((end, _)) = rest.char_indices().nth(width.max(1)) {
        let gap = rest[..end].rfind(' ').filter(|gap| *gap > indent).unwrap_or(end);
        lines.push(rest[..gap].trim_end().to_owned());
        rest = format!("{:indent$}{}", "", rest[gap..].trim_start());
    }
    lines.push(rest);
    lines
}

#[cfg(test)]
mod tests {
    use super::wrap;

    #[test]
    fn a_long_row_goes_on_under_its_last_column() {
        assert_eq!(
            wrap("  api  Failed  a new pod has crashed", 26),
            ["  api  Failed  a new pod", "               has crashed"]
        );
    }

    #[test]
    fn no_width_loses_text_or_leaves_a_line_too_long() {
        let line = "  deployment/api  Stuck  the webhook “policy.example.com/a-very-long-name” has refused it";
        for width in 1..100 {
            let lines = wrap(line, width);
            assert!(lines.iter().all(|line| line.chars().count() <= width), "{width}: {lines:?}");
            assert_eq!(lines.concat().replace(' ', ""), line.replace(' ', ""), "{width}");
        }
    }
}
