//! Parses text with `${...}` references: the `content` of a `files` entry, or the value of a variable.

use crate::policy::{FactPolicy, LabelPolicy, Policy};
use crate::reference::{ESCAPE, Reference, Subject};
use crate::syntax::{Causes, Refusal, quote};

/// The text of a file, with references that rendering replaces by their values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    parts: Vec<Part>,
}

/// A piece of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    /// Text that is copied as it is. Each `$${` has already become `${`.
    Text(String),
    /// A `${...}`, which stands for a value.
    Reference(Reference),
}

impl Template {
    /// Splits text into literal parts and references. The error lists every invalid reference, including references to
    /// labels and facts that the policy does not allow.
    pub fn parse(text: &str, policy: &Policy) -> Result<Self, Refusal> {
        let mut causes = Causes::default();
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                literal.extend([before, "${"]);
                rest = after;
                continue;
            }
            literal.push_str(before);
            let Some((body, after)) = after.split_once('}') else {
                causes.add(format!("{} is never closed: add the }}, or {ESCAPE}", quote(&rest[before.len()..])));
                break;
            };
            parts.push(Part::Text(std::mem::take(&mut literal)));
            let typed = &rest[before.len()..rest.len() - after.len()];
            match Reference::parse(body).and_then(|it| apply_policy(it, &policy.labels, &policy.facts)) {
                Ok(reference) => parts.push(Part::Reference(reference)),
                Err(cause) => causes.add(format!("{}: {cause}", quote(typed))),
            }
            rest = after;
        }
        parts.push(Part::Text(literal + rest));
        causes.finish(Some(Self::of(parts)))
    }

    pub fn of(mut parts: Vec<Part>) -> Self {
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        parts.shrink_to_fit();
        Self { parts }
    }

    /// Creates a template that consists of a single reference to a node label.
    pub fn label(key: &str) -> Self {
        Self::value(Subject::Label(key.to_owned()), None)
    }

    /// Creates a template that consists of a single reference, with no filter or encoding.
    pub fn value(subject: Subject, default: Option<String>) -> Self {
        Self { parts: vec![Part::Reference(Reference { subject, default, filters: Box::default(), encoding: None })] }
    }

    /// The approximate heap memory that the template uses, in bytes.
    pub fn held_bytes(&self) -> usize {
        let text = |part: &Part| match part {
            Part::Text(text) => text.capacity(),
            Part::Reference(reference) => reference.held_bytes(),
        };
        size_of_val(&self.parts[..]) + self.parts.iter().map(text).sum::<usize>()
    }

    /// The literal parts and the references, in order. No literal part is empty.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The template's references, in order.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reference(reference) => Some(reference),
            Part::Text(_) => None,
        })
    }

    /// The volume's name in each `${volume:...}` reference.
    pub fn volume_names(&self) -> impl Iterator<Item = &str> {
        self.references().filter_map(|reference| match &reference.subject {
            Subject::VolumeFile(name, _) => Some(name.as_str()),
            _ => None,
        })
    }
}

/// Rejects a reference to a label or a fact that pods may not read, and expands a label's short name to its full key.
pub fn apply_policy(mut reference: Reference, labels: &LabelPolicy, facts: &FactPolicy) -> Result<Reference, String> {
    match &mut reference.subject {
        Subject::Label(name) => *name = labels.resolve(name)?,
        Subject::Fact(fact) => facts.check(fact)?,
        _ => {}
    }
    Ok(reference)
}
