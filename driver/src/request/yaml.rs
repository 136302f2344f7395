//! YAML and JSON as a tree that keeps each scalar as typed.
//!
//! Going through serde would lose the difference between `0600` and `384`, and between `1` and `"1"`.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Tag};

use super::quote;

const MAX_DEPTH: usize = 128;

#[derive(Debug)]
pub struct Yaml {
    pub value: Value,
    /// Counted from 1.
    pub line: usize,
    /// The nodes and bytes below this one, with aliases written out.
    size: u64,
    depth: usize,
}

#[derive(Debug)]
pub enum Value {
    /// A `plain` scalar has no quotes, so it can stand for a number, a boolean or null.
    Scalar {
        text: Rc<str>,
        plain: bool,
    },
    List(Vec<Rc<Yaml>>),
    /// In order, with `<<` merged in and a repeated key kept twice.
    Map(Vec<(Rc<str>, Rc<Yaml>)>),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("bad YAML at line {line}: {message}")]
pub struct Error {
    pub line: usize,
    pub message: String,
}

impl Yaml {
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

    /// The last value under a key, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let (_, value) = self.pairs().iter().rfind(|(name, _)| **name == *key)?;
        Some(&**value).filter(|value| !value.is_null())
    }

    /// Empty for all but a map.
    pub fn pairs(&self) -> &[(Rc<str>, Rc<Self>)] {
        if let Value::Map(pairs) = &self.value { pairs } else { &[] }
    }

    /// Empty for all but a list.
    pub fn items(&self) -> &[Rc<Self>] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }
}

/// Reads the documents that are not blank. Aliases may stand for `alias_bytes` in all, so a walk of them is bounded.
pub fn parse(text: &str, alias_bytes: u64) -> Result<Vec<Rc<Yaml>>, Error> {
    let text = text.trim_start_matches('\u{feff}');
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Error { line: before.split('\n').count(), message: "a NUL byte: save the text as UTF-8".into() });
    }
    let mut builder = Builder { alias_bytes, ..Builder::default() };
    for event in Parser::new_from_str(text) {
        let (mut event, span) = event.map_err(|error| explain(text, &error))?;
        // The parser gives `~` where no value was typed.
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

/// Adds the likely fix, going by the line of the error and the one before it, where the fault often is.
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

#[derive(Default)]
struct Builder {
    documents: Vec<Rc<Yaml>>,
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Yaml>>,
    alias_bytes: u64,
    aliased: u64,
}

/// A list or map whose end is yet to come.
struct Open {
    anchor: usize,
    line: usize,
    children: Vec<Rc<Yaml>>,
}

impl Builder {
    fn take(&mut self, event: Event, line: usize) -> Result<(), String> {
        let too_deep = || format!("nested more than {MAX_DEPTH} levels deep: flatten it");
        let (node, anchor) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push(Open { anchor, line, children: Vec::new() });
                return if self.open.len() > MAX_DEPTH { Err(too_deep()) } else { Ok(()) };
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { anchor, line, children } = self.open.pop().ok_or("an end without a start")?;
                let size = 1 + children.iter().map(|child| child.size).sum::<u64>();
                let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
                if depth > MAX_DEPTH {
                    return Err(too_deep());
                }
                let value = if matches!(event, Event::MappingEnd) { map(&children)? } else { Value::List(children) };
                (Rc::new(Yaml { value, line, size, depth }), anchor)
            }
            Event::Scalar(text, style, anchor, tag) => {
                let plain = tag.map_or(Ok(style == ScalarStyle::Plain), |tag| is_plain(&tag))?;
                let size = 1 + text.len() as u64;
                (Rc::new(Yaml { value: Value::Scalar { text: text.into(), plain }, line, size, depth: 0 }), anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("an alias inside its own anchor: remove it")?;
                self.aliased += node.size;
                if self.aliased > self.alias_bytes {
                    return Err(format!("aliases stand for more than {} bytes: use fewer", self.alias_bytes));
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

/// Refuses an unknown tag, which is most often text that starts with `!` and would otherwise lose its first word.
fn is_plain(tag: &Tag) -> Result<bool, String> {
    match tag.core_suffix() {
        Some("str") => Ok(false),
        Some("int" | "float" | "bool" | "null") => Ok(true),
        _ => Err(format!("the tag {} is not supported: put the value in quotes", quote(&tag.original()))),
    }
}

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
