//! Records the formatting that the parsed tree loses: the comments, and whether each key was quoted.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// The comments and key styles of one file.
#[derive(Default)]
pub struct Formatting {
    /// The comments, in order.
    pub comments: Vec<Comment>,
    /// The style of each key, indexed by the line of its value and by its text, since the parsed tree has only those
    /// two.
    keys: HashMap<(usize, String), KeyStyle>,
}

/// A comment in the input.
pub struct Comment {
    /// The comment's line in the input.
    pub line: usize,
    /// What follows the `#`.
    pub text: String,
}

/// How a key of a map was written in the input.
#[derive(Clone, Copy)]
pub struct KeyStyle {
    /// The key's line in the input.
    pub line: usize,
    /// True if the key had no quotes. That matters because kubectl reads the key `no` as "false", and `"no"` as "no".
    pub plain: bool,
}

/// What the parser expects next in a list or map that is still open.
enum Next {
    Item,
    Key,
    ValueOf(String, KeyStyle),
}

impl Formatting {
    /// Collects the formatting of a text. The text must be valid for `input::documents`, and have no byte order mark.
    pub fn of(text: &str) -> Self {
        let mut formatting = Self::default();
        let mut open = Vec::new();
        let mut anchor_lines = HashMap::new();
        // Only a series of JSON values can fail here, and JSON has neither comments nor keys without quotes.
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            let line = span.start.line();
            match &event {
                Event::Comment(text, _) => formatting.comments.push(Comment { line, text: text.to_string() }),
                Event::SequenceEnd | Event::MappingEnd => drop(open.pop()),
                // In the tree, an alias has the line of its anchor.
                Event::Alias(anchor) => {
                    formatting.take(open.last_mut(), &event, anchor_lines.get(anchor).copied().unwrap_or(line));
                }
                Event::Scalar(_, _, anchor, _)
                | Event::SequenceStart(_, anchor, _)
                | Event::MappingStart(_, anchor, _) => {
                    anchor_lines.insert(*anchor, line);
                    formatting.take(open.last_mut(), &event, line);
                }
                _ => {}
            }
            match event {
                Event::SequenceStart(..) => open.push(Next::Item),
                Event::MappingStart(..) => open.push(Next::Key),
                _ => {}
            }
        }
        formatting
    }

    /// Returns the style of the key whose value starts on `value_line`. A key that is not found counts as quoted,
    /// unless the conversion added it, in which case its line is 0.
    pub fn key(&self, text: &str, value_line: usize) -> KeyStyle {
        self.keys
            .get(&(value_line, text.to_owned()))
            .copied()
            .unwrap_or(KeyStyle { line: value_line, plain: value_line == 0 })
    }

    /// Records the start of a node, and advances `next`, which is the state of the node's parent.
    fn take(&mut self, next: Option<&mut Next>, event: &Event, line: usize) {
        let Some(next) = next else { return };
        *next = match (std::mem::replace(next, Next::Item), event) {
            (Next::Item, _) => Next::Item,
            (Next::Key, Event::Scalar(text, style, _, tag)) => {
                Next::ValueOf(text.to_string(), KeyStyle { line, plain: *style == ScalarStyle::Plain && tag.is_none() })
            }
            (Next::Key, _) => Next::ValueOf(String::new(), KeyStyle { line, plain: false }),
            (Next::ValueOf(text, style), _) => {
                // If one line has the same key with quotes and without, both get quotes.
                self.keys.entry((line, text)).and_modify(|other| other.plain &= style.plain).or_insert(style);
                Next::Key
            }
        };
    }
}
