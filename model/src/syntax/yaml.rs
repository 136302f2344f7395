//! Parses YAML and JSON into a tree that keeps each scalar exactly as it was typed.
//!
//! Going through serde would lose the difference between `0600` and `384`, and between `1` and `"1"`.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};

use super::refusal::quote;

const MAX_DEPTH: usize = 128;
/// The maximum number of lines that aliases may expand to. Each line needs indentation when it is written out, and a
/// node when the tree is copied. The limit on bytes of text accounts for neither cost.
const MAX_ALIASED_LINES: u64 = 1 << 18;

/// A node of a document. An alias shares the node of its anchor, which is why children are in an [`Rc`].
#[derive(Clone, Debug)]
pub struct Yaml {
    /// The node's text or children.
    pub value: Value,
    /// The line on which the node starts, counted from 1. It is 0 for a node that was not parsed.
    pub line: usize,
    /// The count of nodes plus the bytes of text in this node and below it, as if each alias were written out.
    size: u64,
    /// The count of nodes plus the line breaks in their text, in this node and below it, as if each alias were written
    /// out.
    lines: u64,
    /// How many levels of lists and maps this node holds, itself included. 0 for a scalar.
    depth: usize,
}

/// The three shapes of a node.
#[derive(Clone, Debug)]
pub enum Value {
    /// A single value, which is kept as text whatever it looks like.
    Scalar {
        /// The text, without its quotes and with escapes resolved. Empty where no value was typed.
        text: Rc<str>,
        /// True if YAML may read the text as a number, a boolean or null. False if quotes, a block style or a `!!str`
        /// tag make it a string.
        plain: bool,
    },
    /// The items of a sequence, in order.
    List(Vec<Rc<Yaml>>),
    /// The pairs of a mapping, in order, followed by those that `<<` merges in. A repeated key is kept twice.
    Map(Vec<(Rc<str>, Rc<Yaml>)>),
}

/// An error in YAML text, or a YAML feature that this module does not accept.
#[derive(Clone, Debug, thiserror::Error)]
#[error("bad YAML at line {line}: {message}")]
pub struct Error {
    /// The line on which the error was detected, counted from 1.
    pub line: usize,
    /// A description of the error, with the fix if one is known.
    pub message: String,
}

impl Yaml {
    /// Creates a node that can be added to a parsed document.
    pub fn new(value: Value) -> Self {
        Self { value, line: 0, size: 0, lines: 0, depth: 0 }
    }

    /// Whether this is `null`, `~` or no value at all, without quotes.
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }

    /// The text of a scalar that is not null.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    /// Returns the value under a key of a map, or `None` if it is absent or null. If the key is repeated, the last
    /// value wins.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let (_, value) = self.pairs().iter().rfind(|(name, _)| **name == *key)?;
        Some(&**value).filter(|value| !value.is_null())
    }

    /// The keys and values of a map. Any other node has none.
    pub fn pairs(&self) -> &[(Rc<str>, Rc<Self>)] {
        if let Value::Map(pairs) = &self.value { pairs } else { &[] }
    }

    /// The items of a list. Any other node has none.
    pub fn items(&self) -> &[Rc<Self>] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }
}

/// Parses every document in the text, and skips blank documents.
///
/// A few lines of nested aliases can expand to gigabytes. All aliases together may expand to at most `alias_bytes`, so
/// that the caller can walk the whole tree in bounded time.
pub fn parse(text: &str, alias_bytes: u64) -> Result<Vec<Rc<Yaml>>, Error> {
    let text = text.trim_start_matches('\u{feff}');
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Error { line: before.split('\n').count(), message: "a NUL byte: save the text as UTF-8".into() });
    }
    let mut builder = TreeBuilder { alias_bytes, ..TreeBuilder::default() };
    for event in Parser::new_from_str(text) {
        let (mut event, span) = event.map_err(|error| explain(text, &error))?;
        // The parser returns `~` for a missing value. Replace it with an empty string, to distinguish it from a typed
        // `~`.
        if let Event::Scalar(value, ScalarStyle::Plain, ..) = &mut event
            && value == "~"
            && span.byte_range().and_then(|range| text.get(range)) != Some("~")
        {
            *value = "".into();
        }
        let line = span.start.line();
        builder.take(event, line).map_err(|message| Error { line, message })?;
    }
    Ok(builder.documents)
}

/// Adds the likely fix to the parser's message. It looks at the line of the error and at the one before it, because the
/// parser often notices a fault a line late.
fn explain(text: &str, error: &ScanError) -> Error {
    let line = error.marker().line();
    let near: String = text.split_inclusive('\n').take(line).skip(line.saturating_sub(2)).collect();
    let message: String = error.info().chars().filter(|c| !c.is_control()).take(200).collect();
    let hint = match () {
        () if message.split(' ').any(|word| word == "tab" || word == "tabs") => ": indent with spaces, not tabs",
        () if near.contains('\u{a0}') => ": replace the no-break space with an ordinary one",
        () if near.contains("```") => ": remove the Markdown fence",
        () if near.contains("{{") => ": render the template first",
        () if near.contains("${") => ": put the value in quotes",
        () => "",
    };
    Error { line, message: message + hint }
}

/// Builds the documents from the parser's events.
#[derive(Default)]
struct TreeBuilder {
    documents: Vec<Rc<Yaml>>,
    /// The lists and maps around the current event, outermost first.
    open: Vec<OpenNode>,
    /// The finished nodes that have an anchor, by the parser's number for it. The number 0 means no anchor.
    anchors: HashMap<usize, Rc<Yaml>>,
    /// The limit on `aliased`.
    alias_bytes: u64,
    /// The total size that the aliases seen so far expand to.
    aliased: u64,
    aliased_lines: u64,
}

/// A list or map whose end has not been parsed yet.
struct OpenNode {
    anchor: usize,
    line: usize,
    children: Vec<Rc<Yaml>>,
}

impl TreeBuilder {
    fn take(&mut self, event: Event, line: usize) -> Result<(), String> {
        let too_deep = || format!("nested more than {MAX_DEPTH} levels deep: flatten it");
        let (node, anchor) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push(OpenNode { anchor, line, children: Vec::new() });
                return if self.open.len() > MAX_DEPTH { Err(too_deep()) } else { Ok(()) };
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let OpenNode { anchor, line, children } =
                    self.open.pop().ok_or("a list or map ends, but was never started")?;
                let size = 1 + children.iter().map(|child| child.size).sum::<u64>();
                let lines = 1 + children.iter().map(|child| child.lines).sum::<u64>();
                let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
                if depth > MAX_DEPTH {
                    return Err(too_deep());
                }
                let value = if matches!(event, Event::MappingEnd) { map(&children)? } else { Value::List(children) };
                (Rc::new(Yaml { value, line, size, lines, depth }), anchor)
            }
            Event::Scalar(text, style, anchor, tag) => {
                let plain = tag.map_or(Ok(style == ScalarStyle::Plain), |tag| is_plain(&tag))?;
                let (size, lines) = (1 + text.len() as u64, text.split('\n').count() as u64);
                (
                    Rc::new(Yaml { value: Value::Scalar { text: text.into(), plain }, line, size, lines, depth: 0 }),
                    anchor,
                )
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("an alias inside its own anchor: remove it")?;
                self.aliased += node.size;
                if self.aliased > self.alias_bytes {
                    return Err(format!("aliases stand for more than {} bytes: use fewer", self.alias_bytes));
                }
                self.aliased_lines += node.lines;
                if self.aliased_lines > MAX_ALIASED_LINES {
                    return Err(format!("aliases stand for more than {MAX_ALIASED_LINES} lines: use fewer"));
                }
                (node.clone(), 0)
            }
            _ => return Ok(()),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None => self.documents.push(node),
        }
        Ok(())
    }
}

/// Returns whether a scalar with this tag counts as plain.
///
/// An unknown tag is rejected. It is usually just text that starts with `!`, which would otherwise lose its first word.
fn is_plain(tag: &Tag) -> Result<bool, String> {
    match tag.core_suffix() {
        Some("str") => Ok(false),
        Some("int" | "float" | "bool" | "null") => Ok(true),
        _ => Err(format!("the tag {} is not supported: put the value in quotes", quote(&tag.original()))),
    }
}

/// Pairs up a mapping's children, which alternate between key and value, and merges in what `<<` names.
fn map(children: &[Rc<Yaml>]) -> Result<Value, String> {
    let mut pairs = Vec::new();
    let mut merged = Vec::new();
    for [key, value] in children.as_chunks().0 {
        match &key.value {
            Value::Scalar { text, plain: true } if &**text == "<<" => match &value.value {
                Value::List(items) => merged.extend(items),
                _ => merged.push(value),
            },
            Value::Scalar { text, .. } => pairs.push((text.clone(), value.clone())),
            _ => return Err("a list or map is used as a key: put it in quotes, or render the template first".into()),
        }
    }
    if !merged.is_empty() {
        let mut seen: HashSet<_> = pairs.iter().map(|(key, _)| key.clone()).collect();
        for source in merged {
            let Value::Map(more) = &source.value else { return Err("<< takes a map, or a list of maps".into()) };
            pairs.extend(more.iter().filter(|(key, _)| seen.insert(key.clone())).cloned());
        }
    }
    Ok(Value::Map(pairs))
}
