//! Edits a parsed document. A YAML alias shares its anchor's node, so each edit first copies the nodes on the path to
//! it.

use std::rc::Rc;

use downward_csi_model::syntax::yaml::{Value, Yaml};

pub trait Edit {
    /// Returns the descendant at `positions`, which has the index of the child to take at each level.
    fn at(&mut self, positions: &[usize]) -> Option<&mut Yaml>;
    /// Returns the value under a key. If the key is repeated, the last value counts.
    fn field(&mut self, key: &str) -> Option<&mut Yaml>;
    /// Returns the value under a key, and adds the key with a null value if it is absent. A null node first becomes a
    /// map.
    fn entry(&mut self, key: &str) -> Option<&mut Yaml>;
    /// Returns the items of the list under a key, or nothing if there is no list there.
    fn items_at(&mut self, key: &str) -> impl Iterator<Item = &mut Yaml>;
    /// Returns the list under a key, and creates it if the key is absent or null.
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

/// Creates a scalar without quotes, which YAML may read as a boolean.
pub fn plain(text: &str) -> Yaml {
    Yaml::new(Value::Scalar { text: text.into(), plain: true })
}

/// Creates a scalar that is always read as a string.
pub fn string(text: &str) -> Yaml {
    Yaml::new(Value::Scalar { text: text.into(), plain: false })
}

pub fn map<const N: usize>(pairs: [(&str, Yaml); N]) -> Yaml {
    Yaml::new(Value::Map(pairs.map(|(key, value)| (key.into(), value.into())).into()))
}
