//! Changes a parsed document. An alias shares its anchor's node, so each change first copies the nodes on its way.

use std::rc::Rc;

use downward_csi_model::syntax::yaml::{Value, Yaml};

pub trait Edit {
    /// The node at this way from here, which has the position of the child to take at each level.
    fn at(&mut self, positions: &[usize]) -> Option<&mut Yaml>;
    /// The value under a key. Of a repeated key, the last one counts.
    fn field(&mut self, key: &str) -> Option<&mut Yaml>;
    /// The value under a key of this node, which becomes a map if it was null. An absent key is added, with no value.
    fn entry(&mut self, key: &str) -> Option<&mut Yaml>;
    /// The items under a key of this map. There are none if it has no list there.
    fn items_at(&mut self, key: &str) -> impl Iterator<Item = &mut Yaml>;
    /// The items under a key of this map. A list is made there if the key is absent or null.
    fn list(&mut self, key: &str) -> Option<&mut Vec<Rc<Yaml>>>;
}

impl Edit for Yaml {
    fn at(&mut self, positions: &[usize]) -> Option<&mut Yaml> {
        positions.iter().try_fold(self, |node, position| match &mut node.value {
            Value::Scalar { .. } => None,
            Value::List(items) => items.get_mut(*position).map(Rc::make_mut),
            Value::Map(pairs) => pairs.get_mut(*position).map(|(_, value)| Rc::make_mut(value)),
        })
    }

    fn field(&mut self, key: &str) -> Option<&mut Yaml> {
        let position = self.pairs().iter().rposition(|(name, _)| **name == *key)?;
        self.at(&[position])
    }

    fn entry(&mut self, key: &str) -> Option<&mut Yaml> {
        if matches!(self.value, Value::Scalar { .. }) {
            self.value = Value::Map(Vec::new());
        }
        if self.field(key).is_none()
            && let Value::Map(pairs) = &mut self.value
        {
            pairs.push((key.into(), plain("").into()));
        }
        self.field(key)
    }

    fn items_at(&mut self, key: &str) -> impl Iterator<Item = &mut Yaml> {
        let items = match self.field(key).map(|list| &mut list.value) {
            Some(Value::List(items)) => &mut items[..],
            _ => &mut [],
        };
        items.iter_mut().map(Rc::make_mut)
    }

    fn list(&mut self, key: &str) -> Option<&mut Vec<Rc<Yaml>>> {
        let value = &mut self.entry(key)?.value;
        if matches!(value, Value::Scalar { .. }) {
            *value = Value::List(Vec::new());
        }
        if let Value::List(items) = value { Some(items) } else { None }
    }
}

/// A value with no quotes, which may stand for a boolean.
pub fn plain(text: &str) -> Yaml {
    Yaml::new(Value::Scalar { text: text.into(), plain: true })
}

/// A value that stays a string, whatever it looks like.
pub fn string(text: &str) -> Yaml {
    Yaml::new(Value::Scalar { text: text.into(), plain: false })
}

pub fn map<const N: usize>(pairs: [(&str, Yaml); N]) -> Yaml {
    Yaml::new(Value::Map(pairs.map(|(key, value)| (key.into(), value.into())).into()))
}
