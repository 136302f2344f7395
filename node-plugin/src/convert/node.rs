//! A copy of a document that can be changed, and the one change that `convert` makes.
//!
//! In the parsed tree an alias shares its anchor's node. Here each has its own, so a change touches one place only.

use std::rc::Rc;

use downward_csi_driver::DRIVER_NAME;
use downward_csi_driver::request::yaml::{Value, Yaml};

use super::rules::Adoption;
use super::typing::Typing;

/// A node of a document.
pub struct Node {
    /// Its line in the input, by which the comments find their places. 0 for a node that is new.
    pub line: usize,
    /// Its text or children.
    pub content: Content,
}

/// The three shapes of a node.
pub enum Content {
    /// A single value.
    Scalar(Scalar),
    /// The items of a sequence.
    List(Vec<Node>),
    /// The pairs of a mapping, in the order of the parsed tree.
    Map(Vec<Pair>),
}

/// A key or a single value, as it was typed.
pub struct Scalar {
    /// The text, without its quotes.
    pub text: Rc<str>,
    /// Whether it had no quotes, and so may stand for a number, a boolean or null.
    pub plain: bool,
}

/// A key of a map and its value.
pub struct Pair {
    /// The key's line in the input. 0 for a pair that is new.
    pub line: usize,
    /// The key.
    pub key: Scalar,
    /// The value.
    pub value: Node,
}

impl Node {
    /// Copies a parsed node and all below it.
    pub fn copy(yaml: &Yaml, typing: &Typing) -> Self {
        let pair = |(text, value): &(Rc<str>, Rc<Yaml>)| {
            let style = typing.key(text, value.line);
            let key = Scalar { text: text.clone(), plain: style.plain };
            Pair { line: style.line, key, value: Self::copy(value, typing) }
        };
        let content = match &yaml.value {
            Value::Scalar { text, plain } => Content::Scalar(Scalar { text: text.clone(), plain: *plain }),
            Value::List(items) => Content::List(items.iter().map(|item| Self::copy(item, typing)).collect()),
            Value::Map(pairs) => Content::Map(pairs.iter().map(pair).collect()),
        };
        Self { line: yaml.line, content }
    }

    /// Renames each adopted volume, and puts a volume of the driver with its old name right after it.
    ///
    /// `volumes_at` leads from this node to the list of volumes, by the position of the child to take at each level.
    pub fn adopt(&mut self, volumes_at: &[usize], adoptions: &[Adoption]) {
        let list = volumes_at.iter().try_fold(self, |node, position| node.child(*position));
        let Some(Content::List(volumes)) = list.map(|list| &mut list.content) else { return };
        // From the last to the first, so that an insertion moves no volume that is yet to be renamed.
        for Adoption { index, source, refresh } in adoptions.iter().rev() {
            let Some(name) = volumes.get_mut(*index).and_then(|volume| volume.field("name")) else { continue };
            let old_name = Self::new(std::mem::replace(&mut name.content, Self::plain(source).content));
            let attributes = Self::map([("from", Self::plain(source)), ("refresh", Self::plain(&refresh.to_string()))]);
            let csi = Self::map([
                ("driver", Self::plain(DRIVER_NAME)),
                ("readOnly", Self::plain("true")),
                ("volumeAttributes", attributes),
            ]);
            volumes.insert(index + 1, Self::map([("name", old_name), ("csi", csi)]));
        }
    }

    fn child(&mut self, position: usize) -> Option<&mut Self> {
        match &mut self.content {
            Content::Scalar(_) => None,
            Content::List(items) => items.get_mut(position),
            Content::Map(pairs) => pairs.get_mut(position).map(|pair| &mut pair.value),
        }
    }

    /// The value under a key. Of a repeated key, the last one counts.
    fn field(&mut self, key: &str) -> Option<&mut Self> {
        let Content::Map(pairs) = &mut self.content else { return None };
        pairs.iter_mut().rfind(|pair| *pair.key.text == *key).map(|pair| &mut pair.value)
    }

    fn new(content: Content) -> Self {
        Self { line: 0, content }
    }

    fn plain(text: &str) -> Self {
        Self::new(Content::Scalar(Scalar { text: text.into(), plain: true }))
    }

    fn map<const N: usize>(pairs: [(&str, Self); N]) -> Self {
        let pairs = pairs.map(|(key, value)| Pair { line: 0, key: Scalar { text: key.into(), plain: true }, value });
        Self::new(Content::Map(pairs.into()))
    }
}
