//! The policy that says which facts about the node, the namespace, the cluster and the top owner a pod may read.

use crate::reference::{self, Allowed, FORMS, Subject};
use crate::source::Fact;
use crate::syntax::values;

/// The facts that pods may read: those that are allowed by default, and those in the chart's `facts.allow`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FactPolicy {
    facts: Vec<Fact>,
    /// The text before the `*` of each pattern, such as `namespaceLabel:example.com/`.
    prefixes: Vec<String>,
}

/// An item of `--allow-facts` that is neither a fact nor a pattern of facts.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{item:?} is neither a fact, such as node:providerID, nor a pattern such as namespaceLabel:example.com/*: {cause}"
)]
pub struct BadFactPattern {
    item: String,
    cause: String,
}

impl FactPolicy {
    /// Creates a policy that allows `listed` in addition to the defaults. Each item is a fact, or a pattern in which
    /// `*` replaces a whole key or the part of a key after its `/`. Blank items are ignored.
    pub fn new(listed: &[String]) -> Result<Self, BadFactPattern> {
        let mut policy = Self::default();
        for item in listed.iter().map(|item| values::trim(item)).filter(|item| !item.is_empty()) {
            policy.add(item).map_err(|cause| BadFactPattern { item: item.to_owned(), cause })?;
        }
        Ok(policy)
    }

    fn add(&mut self, item: &str) -> Result<(), String> {
        let (scheme, name) = item.split_once(':').unwrap_or((item, ""));
        let (scheme, name) = (reference::scheme(scheme)?, name.trim());
        let prefix = name.strip_suffix('*').filter(|prefix| prefix.is_empty() || prefix.ends_with('/'));
        // Validate a pattern by replacing its `*` with a sample name and parsing the result as a fact.
        let example = prefix.map_or(name.to_owned(), |prefix| format!("{prefix}x"));
        match reference::subject(scheme, &example)? {
            Subject::Fact(fact) if prefix.is_some() => {
                self.prefixes.extend(fact.to_string().strip_suffix('x').map(str::to_owned));
            }
            Subject::Fact(fact) => self.facts.push(fact),
            Subject::Otel => {}
            Subject::Label(_) => return Err("a node's labels go in topology.extraLabels (--extra-labels)".to_owned()),
            _ => return Err("this reference is always allowed, so remove it from the list".to_owned()),
        }
        Ok(())
    }

    /// Allows every fact.
    pub fn any() -> Self {
        Self { facts: Vec::new(), prefixes: vec![String::new()] }
    }

    /// The approximate heap memory that a clone of the policy uses, in bytes.
    pub fn held_bytes(&self) -> usize {
        self.listed().map(|item| size_of::<Fact>() + item.len()).sum()
    }

    fn listed(&self) -> impl Iterator<Item = String> {
        self.facts.iter().map(Fact::to_string).chain(self.prefixes.iter().cloned())
    }

    /// Whether pods may read this fact.
    pub fn allows(&self, fact: &Fact) -> bool {
        let text = fact.to_string();
        self.facts.contains(fact)
            || self.prefixes.iter().any(|prefix| text.starts_with(prefix))
            || reference::form_of(fact).is_some_and(|form| form.allowed == Allowed::ByDefault)
    }

    /// Returns an error if pods may not read this fact. The error says what to add to `facts.allow`.
    pub(crate) fn check(&self, fact: &Fact) -> Result<(), String> {
        if self.allows(fact) { Ok(()) } else { Err(not_allowed(&fact.to_string())) }
    }

    /// Returns an error unless pods may read at least one fact of this scheme.
    pub(crate) fn check_scheme(&self, scheme: &str) -> Result<(), String> {
        let mut forms = FORMS.iter().filter(|form| form.scheme == scheme);
        let is_listed = self.listed().any(|item| item.split_once(':').is_none_or(|(own, _)| own == scheme));
        if is_listed || forms.clone().any(|form| form.allowed == Allowed::ByDefault) {
            return Ok(());
        }
        Err(not_allowed(&forms.next().map(ToString::to_string).unwrap_or_default()))
    }
}

/// The error for a fact that is not allowed. It depends only on the fact's name, so it does not reveal whether the fact
/// has a value.
fn not_allowed(fact: &str) -> String {
    format!(
        "this fact is not allowed: ask the administrator to add {fact:?} to the chart's facts.allow (--allow-facts)"
    )
}
