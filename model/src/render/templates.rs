//! Converts each `template` entry into an equivalent `content` entry, using the template's current text.

use super::resolve::{Resolver, Value};
use super::snapshot::Warning;
use super::sources::Problem;
use crate::limits::{Limit, Limits};
use crate::spec::{Entry, MAX_REFERENCES, ReadTemplate, Source, Spec, StoredTemplate};

/// Parses the templates of one snapshot, and enforces the limits that they share.
pub struct Templates<'a> {
    spec: &'a Spec,
    resolver: &'a Resolver<'a>,
    limits: &'a Limits,
    /// The total length of the templates parsed so far. It is limited because even a template that expands to nothing
    /// takes time to parse.
    bytes: u64,
    references_left: usize,
    /// A warning about the first piece of text that looks like a reference but is not expanded.
    pub warning: Option<Warning>,
}

impl<'a> Templates<'a> {
    pub fn new(spec: &'a Spec, resolver: &'a Resolver<'a>, limits: &'a Limits) -> Self {
        Self { spec, resolver, limits, bytes: 0, references_left: MAX_REFERENCES, warning: None }
    }

    /// Converts a `template` entry into a `content` entry. Returns `None` if the entry is optional and its text refers
    /// to a value that is absent.
    pub fn as_content(&mut self, entry: &Entry, stored: &StoredTemplate) -> Result<Option<Entry>, Problem> {
        let source = stored.source();
        let default = Value::Text(source.default.as_deref().unwrap_or_default());
        let text = self.resolver.value(&source.subject).unwrap_or(default);
        self.bytes += text.bytes().len() as u64;
        self.limits.check(Limit::VolumeBytes, self.bytes)?;

        let place = entry.place();
        let may_be_secret = self.spec.may_be_secret(stored);
        let read = stored.read(text.bytes(), may_be_secret, &mut self.references_left);
        let ReadTemplate { content, lines, warning } =
            read.map_err(|cause| Problem::Invalid(format!("{place}: {cause}")))?;
        for (reference, line) in content.references().zip(lines) {
            let Some(absent) = self.resolver.lacks(entry, reference, may_be_secret)? else { continue };
            if entry.optional {
                return Ok(None);
            }
            let absent =
                if may_be_secret { "the referenced value does not exist".to_owned() } else { absent.to_string() };
            return Err(Problem::Missing(format!(
                "{place}: line {line} of its template: {absent}: create the missing value, or give the reference a \
                 :-default"
            )));
        }
        if let Some(warning) = warning.filter(|_| self.warning.is_none()) {
            self.warning = Some(Warning { reason: "ReferenceNotExpanded", message: format!("has {place}: {warning}") });
        }
        Ok(Some(Entry { source: Source::Content(content), path: entry.path.clone(), ..*entry }))
    }
}
