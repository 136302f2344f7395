//! Writes documents as YAML, so that kubectl reads every scalar just as it would have read it in the input.
//!
//! An ordinary serialiser would have to decide the types of `0440`, `no` and `1.10`, and kubectl's YAML 1.1 disagrees
//! with YAML 1.2 about them. This writer decides no types: an unquoted scalar is written as it was, and a string stays
//! a string.

use downward_csi_model::syntax::yaml::{Value, Yaml};

use super::formatting::{Comment, Formatting};

/// Writes the documents of one file, with its comments. Each document starts with `---`, so that the output for several
/// files can be concatenated.
pub fn documents(documents: &[Yaml], formatting: &Formatting) -> String {
    let mut writer = Writer { text: String::new(), formatting, comments: &formatting.comments };
    for document in documents {
        writer.text += "---\n";
        writer.comments_above(document.line, 0);
        writer.node(document, 0);
    }
    writer.comments_above(usize::MAX, 0);
    writer.text
}

struct Writer<'a> {
    text: String,
    formatting: &'a Formatting,
    /// The comments that have not been written yet.
    comments: &'a [Comment],
}

impl Writer<'_> {
    /// Writes a node and ends its last line. The output so far must end at the column `indent`.
    fn node(&mut self, node: &Yaml, indent: usize) {
        match &node.value {
            Value::Scalar { text, .. } if fits_a_block(text) => self.block(text, indent),
            Value::Scalar { text, plain } => self.end_line(&one_line(text, *plain), node.line),
            Value::List(items) if items.is_empty() => self.end_line("[]", node.line),
            Value::Map(pairs) if pairs.is_empty() => self.end_line("{}", node.line),
            Value::List(items) => {
                for item in items {
                    self.start_line(item.line, indent);
                    self.text += "- ";
                    self.node(item, indent + 2);
                }
            }
            Value::Map(pairs) => {
                for (key, value) in pairs {
                    let style = self.formatting.key(key, value.line);
                    self.start_line(style.line, indent);
                    // Only a quoted key can be empty.
                    self.text += &one_line(key, style.plain && !key.is_empty());
                    self.text += if has_children(value) { ":\n" } else { ": " };
                    self.node(value, indent + 2);
                }
            }
        }
    }

    /// Starts the line of an item or a pair, unless it follows the `- ` of its parent.
    fn start_line(&mut self, input_line: usize, indent: usize) {
        if self.text.ends_with('\n') {
            self.comments_above(input_line, indent);
            self.text += &" ".repeat(indent);
        }
    }

    /// Ends a line with a value, and with any comment that was on the value's line in the input.
    fn end_line(&mut self, value: &str, input_line: usize) {
        if value.is_empty() {
            self.text.truncate(self.text.trim_end_matches(' ').len());
        }
        self.text += value;
        if let Some(comment) = self.next_comment(|line| line == input_line) {
            self.text += &format!(" {comment}");
        }
        self.text.push('\n');
    }

    fn comments_above(&mut self, input_line: usize, indent: usize) {
        while let Some(comment) = self.next_comment(|line| line < input_line) {
            self.text += &format!("{:indent$}{comment}\n", "");
        }
    }

    /// Takes the next comment, with its `#`, if `due` returns true for the comment's line.
    fn next_comment(&mut self, due: impl Fn(usize) -> bool) -> Option<String> {
        let (comment, rest) = self.comments.split_first().filter(|(comment, _)| due(comment.line))?;
        self.comments = rest;
        Some(format!("#{}", comment.text))
    }

    /// Writes text of several lines as a literal block. Its header says how many line breaks the text ends with.
    fn block(&mut self, text: &str, indent: usize) {
        self.text += match text.len() - text.trim_end_matches('\n').len() {
            0 => "|-\n",
            1 => "|\n",
            _ => "|+\n",
        };
        for line in text.split_terminator('\n') {
            let indent = if line.is_empty() { 0 } else { indent };
            self.text += &format!("{:indent$}{line}\n", "");
        }
    }
}

fn has_children(node: &Yaml) -> bool {
    match &node.value {
        Value::Scalar { .. } => false,
        Value::List(items) => !items.is_empty(),
        Value::Map(pairs) => !pairs.is_empty(),
    }
}

/// True if the text has several lines and a literal block would preserve it. Leading white space would be read as
/// indentation.
fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.chars().any(|c| needs_escape(c) && c != '\n' && c != '\t')
}

/// True if YAML 1.1 forbids the character, or may read it as a line break or a byte order mark.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn one_line(text: &str, plain: bool) -> String {
    let is_bare = if plain { is_plain_in_a_block(text) } else { is_only_a_word(text) };
    if is_bare { text.to_owned() } else { quoted(text) }
}

/// True if a scalar that was unquoted in the input can be written unquoted in block style too.
///
/// Some unquoted scalars are valid only inside brackets, or only where they do not start a line. None of them is a
/// number, a boolean or null, so adding quotes does not change their meaning.
fn is_plain_in_a_block(text: &str) -> bool {
    !text.contains(needs_escape)
        && !["-", "?"].contains(&text)
        && !text.ends_with(':')
        && !text.starts_with("---")
        && !text.starts_with("...")
}

/// True if a string needs no quotes in any version of YAML. Omitting them makes converted JSON read like an ordinary
/// manifest.
fn is_only_a_word(text: &str) -> bool {
    const NOT_STRINGS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !NOT_STRINGS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted += "\\n",
            '\t' => quoted += "\\t",
            _ if needs_escape(c) => quoted += &format!("\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
