//! A copy of a document that can be changed, and the change that adoption makes to it.
//!
//! In the parsed tree an alias shares its anchor's node. Here each has its own, so a change touches one place only.

use std::collections::HashMap;
use std::rc::Rc;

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

    /// The node at this way from here, which has the position of the child to take at each level.
    pub fn at(&mut self, positions: &[usize]) -> Option<&mut Self> {
        positions.iter().try_fold(self, |node, position| node.child(*position))
    }

    /// Adds a volume of `driver` to this pod spec for each adopted one, and points the containers' mounts to it.
    pub fn adopt(&mut self, adoptions: &[Adoption], driver: &str) {
        let new_names: HashMap<_, _> = adoptions.iter().map(|it| (it.source.as_str(), it.name.as_str())).collect();
        for key in ["initContainers", "containers"] {
            let mounts = self.items(key).iter_mut().flat_map(|container| container.items("volumeMounts"));
            for name in mounts.filter_map(|mount| mount.field("name")) {
                if let Content::Scalar(old) = &name.content
                    && let Some(new) = new_names.get(&*old.text)
                {
                    name.content = Self::plain(new).content;
                }
            }
        }
        let added = adoptions.iter().map(|Adoption { source, name, refresh }| {
            let attributes =
                Self::map([("from", Self::string(source)), ("refresh", Self::plain(&refresh.to_string()))]);
            Self::driver_volume(name, driver, attributes)
        });
        if let Some(Content::List(volumes)) = self.field("volumes").map(|list| &mut list.content) {
            volumes.extend(added);
        }
    }

    /// An item of `volumes` for this driver.
    pub fn driver_volume(name: &str, driver: &str, attributes: Self) -> Self {
        let csi =
            [("driver", Self::plain(driver)), ("readOnly", Self::plain("true")), ("volumeAttributes", attributes)];
        Self::map([("name", Self::plain(name)), ("csi", Self::map(csi))])
    }

    /// The items under a key of this map. There are none if it has no list there.
    pub fn items(&mut self, key: &str) -> &mut [Self] {
        if let Some(Content::List(items)) = self.field(key).map(|list| &mut list.content) { items } else { &mut [] }
    }

    /// The value under a key of this node, which becomes a map if it was null. An absent key is added, with no value.
    pub fn entry(&mut self, key: &str) -> Option<&mut Self> {
        if matches!(self.content, Content::Scalar(_)) {
            self.content = Content::Map(Vec::new());
        }
        if self.field(key).is_none()
            && let Content::Map(pairs) = &mut self.content
        {
            pairs.push(Pair::new(key, Self::plain("")));
        }
        self.field(key)
    }

    fn child(&mut self, position: usize) -> Option<&mut Self> {
        match &mut self.content {
            Content::Scalar(_) => None,
            Content::List(items) => items.get_mut(position),
            Content::Map(pairs) => pairs.get_mut(position).map(|pair| &mut pair.value),
        }
    }

    /// The value under a key. Of a repeated key, the last one counts.
    pub fn field(&mut self, key: &str) -> Option<&mut Self> {
        let Content::Map(pairs) = &mut self.content else { return None };
        pairs.iter_mut().rfind(|pair| *pair.key.text == *key).map(|pair| &mut pair.value)
    }

    /// Whether this is a map with this text under the key.
    pub fn has(&self, key: &str, text: &str) -> bool {
        let Content::Map(pairs) = &self.content else { return false };
        let value = pairs.iter().rfind(|pair| *pair.key.text == *key).map(|pair| &pair.value.content);
        matches!(value, Some(Content::Scalar(scalar)) if *scalar.text == *text)
    }

    /// The items under a key of this map. A list is made there if the key is absent or null.
    pub fn list(&mut self, key: &str) -> Option<&mut Vec<Self>> {
        let content = &mut self.entry(key)?.content;
        if matches!(content, Content::Scalar(_)) {
            *content = Content::List(Vec::new());
        }
        if let Content::List(items) = content { Some(items) } else { None }
    }

    fn new(content: Content) -> Self {
        Self { line: 0, content }
    }

    /// A value with no quotes, which may stand for a boolean.
    pub fn plain(text: &str) -> Self {
        Self::new(Content::Scalar(Scalar { text: text.into(), plain: true }))
    }

    /// A value that stays a string, whatever it looks like.
    pub fn string(text: &str) -> Self {
        Self::new(Content::Scalar(Scalar { text: text.into(), plain: false }))
    }

    pub fn map<const N: usize>(pairs: [(&str, Self); N]) -> Self {
        Self::new(Content::Map(pairs.map(|(key, value)| Pair::new(key, value)).into()))
    }
}

impl Pair {
    fn new(key: &str, value: Node) -> Self {
        Self { line: 0, key: Scalar { text: key.into(), plain: true }, value }
    }
}
