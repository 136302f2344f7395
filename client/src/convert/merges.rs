//! Finds YAML merge keys (`<<`) whose result depends on which tool reads the file.
//!
//! Suppose that a map has a key, and below it a `<<` that merges in the same key. kubectl takes the merged value, while
//! the YAML rule and our parser take the map's own value. `convert` expands merges in its output, so it reports such a
//! key rather than choose a value silently.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// A key that a map defines, and that a later `<<` in the same map merges in again.
pub struct MergeConflict {
    /// The line of the `<<`.
    pub line: usize,
    /// The key.
    pub key: String,
}

/// The keys that a `<<` would merge in from a node: the keys of a map, or of all the maps in a list.
type Keys = HashSet<String>;

/// A list or map whose end the parser has not reached yet.
struct OpenNode {
    anchor: usize,
    is_map: bool,
    /// How many children have been parsed. The children of a map alternate between key and value.
    children: usize,
    keys: Keys,
    /// The line of the last key, if that is `<<`.
    merge_line: Option<usize>,
}

/// Returns the first conflict between a key and a `<<`. The text must have no byte order mark.
pub fn first_conflict(text: &str) -> Option<MergeConflict> {
    if !text.contains("<<") {
        return None;
    }
    let mut open: Vec<OpenNode> = Vec::new();
    let mut anchors: HashMap<usize, Rc<Keys>> = HashMap::new();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let keys = match &event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(OpenNode { anchor: *anchor, is_map, children: 0, keys: Keys::new(), merge_line: None });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let ended = open.pop()?;
                let keys = Rc::new(ended.keys);
                anchors.insert(ended.anchor, keys.clone());
                keys
            }
            Event::Alias(anchor) => anchors.get(anchor).cloned().unwrap_or_default(),
            Event::Scalar(..) => Rc::default(),
            _ => continue,
        };

        // A node has ended, and `keys` are its keys.
        let Some(parent) = open.last_mut() else { continue };
        let is_key = parent.is_map && parent.children % 2 == 0;
        parent.children += 1;
        if is_key {
            parent.merge_line = None;
            match event {
                Event::Scalar(key, ScalarStyle::Plain, ..) if key == "<<" => {
                    parent.merge_line = Some(span.start.line())
                }
                Event::Scalar(key, ..) => drop(parent.keys.insert(key.into_owned())),
                _ => {}
            }
        } else if let Some((line, key)) = parent.merge_line.zip(parent.keys.intersection(&keys).min()) {
            return Some(MergeConflict { line, key: key.clone() });
        } else if !parent.is_map || parent.merge_line.is_some() {
            parent.keys.extend(keys.iter().cloned());
        }
    }
    None
}
