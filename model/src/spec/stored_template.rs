//! Implements `template` entries, whose text is stored outside the pod, for example in a ConfigMap.
//!
//! The person who edits the text need not be the pod's author, so the text can refer only to what the entry's `uses`
//! lists. The text is also parsed leniently. Many programs have their own `${...}` syntax, so only this driver's forms
//! count as references.

use std::collections::BTreeSet;

use super::template::{Part, Template, apply_policy};
use super::uses::Use;
use crate::policy::{FactPolicy, LabelPolicy, Policy};
use crate::reference::{self, PodValue, Reference, Subject};
use crate::syntax::{Refusal, is_label_key, quote, values};

/// The maximum number of references in all the templates of one volume. A parsed reference uses many times more memory
/// than its text.
pub const MAX_REFERENCES: usize = 10_000;
const REDACTED_CAUSE: &str = "the referenced value is not in the entry's uses, or is a label or a fact that is not \
    allowed: add it, or take the reference out of the template";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoredTemplate {
    /// The one reference whose value is the template's text.
    pub text: Template,
    pub uses: BTreeSet<Use>,
    labels: LabelPolicy,
    facts: FactPolicy,
}

/// The parsed text of a template.
pub struct ReadTemplate {
    pub content: Template,
    /// The line number of each reference in `content`.
    pub lines: Vec<usize>,
    /// A message about the first `${...}` that stays as text although it was probably meant as a reference.
    pub warning: Option<String>,
}

/// What follows a `${` in a template's text.
enum Piece<'a> {
    /// A reference, and the text after it.
    Reference(Reference, &'a str),
    /// Text that looks like one of this driver's references but is not expanded. The fields are the text between the
    /// braces, and the reason.
    Unexpanded(&'a str, String),
    /// A `${` that belongs to the program's own syntax, and is copied unchanged.
    Text,
}

impl StoredTemplate {
    /// Parses a `template` entry. `typed` is the value of its `template` field.
    pub fn parse(typed: &str, uses: BTreeSet<Use>, policy: &Policy) -> Result<Self, Refusal> {
        let text = Template::parse(values::trim(typed), policy)?;
        match text.parts() {
            [Part::Reference(reference)] if reference.is_verbatim() && can_hold_text(&reference.subject) => {
                Ok(Self { text, uses, labels: policy.labels.clone(), facts: policy.facts.clone() })
            }
            _ => Err(Refusal::one(
                "give one reference to the value that holds the text, such as ${configMap:app/app.yml}, with no \
                 filter or encoding; for inline text, use content instead",
            )),
        }
    }

    /// The reference whose value is the template's text.
    pub fn source(&self) -> &Reference {
        self.text.references().next().expect("`parse` accepts only one reference")
    }

    /// The names of the built-in volumes in `uses`.
    pub(crate) fn used_volumes(&self) -> impl Iterator<Item = &str> {
        self.uses.iter().filter_map(|item| if let Use::Volume(name, _) = item { Some(name.as_str()) } else { None })
    }

    /// The approximate heap memory that the entry uses, in bytes.
    pub fn held_bytes(&self) -> usize {
        let uses = self.uses.iter().map(|item| size_of::<Use>() + item.to_string().len());
        size_of::<Self>()
            + self.text.held_bytes()
            + uses.sum::<usize>()
            + self.labels.held_bytes()
            + self.facts.held_bytes()
    }

    /// Parses the template's text. `references_left` is the number of references that the volume may still have, and is
    /// reduced by the number found.
    pub fn read(&self, text: &[u8], may_be_secret: bool, references_left: &mut usize) -> Result<ReadTemplate, String> {
        // UTF-16 without a byte order mark can be valid UTF-8. Only its NUL bytes reveal it.
        let text = str::from_utf8(text).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("its template is not text in UTF-8: convert it to UTF-8")?;
        let (mut parts, mut lines, mut warning) = (Vec::new(), Vec::new(), None);
        let mut pieces = text.split("${");
        let mut literal = pieces.next().unwrap_or_default().to_owned();
        let mut line = 1 + literal.matches('\n').count();
        let mut is_escaped = literal.ends_with('$');
        let allowed_schemes: BTreeSet<_> = self.uses.iter().flat_map(Use::schemes).collect();
        for piece in pieces {
            match self.classify(piece, &allowed_schemes) {
                Piece::Reference(..) if is_escaped => literal.extend(["{", piece]),
                Piece::Text => literal.extend(["${", piece]),
                Piece::Unexpanded(body, cause) => {
                    literal.extend(["${", piece]);
                    if warning.is_none() && !is_escaped {
                        warning = Some(unexpanded(line, body, &cause, may_be_secret));
                    }
                }
                Piece::Reference(reference, rest) => {
                    let reference = self.allow(reference).map_err(|cause| {
                        format!("line {line} of its template: {}", if may_be_secret { REDACTED_CAUSE } else { &cause })
                    })?;
                    *references_left = references_left.checked_sub(1).ok_or_else(|| {
                        format!("the volume's templates have more than {MAX_REFERENCES} references: split the volume")
                    })?;
                    parts.push(Part::Text(std::mem::replace(&mut literal, rest.to_owned())));
                    parts.push(Part::Reference(reference));
                    lines.push(line);
                }
            }
            line += piece.matches('\n').count();
            is_escaped = piece.ends_with('$');
        }
        parts.push(Part::Text(literal));
        Ok(ReadTemplate { content: Template::of(parts), lines, warning })
    }

    /// Decides whether the text after a `${` is a reference. `allowed_schemes` holds the schemes for which `uses`
    /// allows at least one reference.
    fn classify<'a>(&self, piece: &'a str, allowed_schemes: &BTreeSet<&str>) -> Piece<'a> {
        let Some((body, rest)) = piece.split_once('}') else { return Piece::Text };
        // Ignore a scheme with no lower-case letter. For example, Spring's `${LABEL:main}` is an environment variable
        // with a default.
        let typed = body.split([':', '|']).next().filter(|scheme| scheme.contains(|c: char| c.is_ascii_lowercase()));
        let Some(scheme) = typed.and_then(|typed| reference::scheme(typed).ok()) else { return Piece::Text };
        match Reference::parse(body) {
            // Other programs use this syntax too, such as Spring in `${cluster:name}`. Treat the text as a reference
            // only if `uses` allows it.
            Ok(reference)
                if needs_opt_in(&reference)
                    && let Some(item) = self.missing_use(&reference.subject) =>
            {
                let cause = format!("add {} to the entry's uses to have it expanded", quote(&item.to_string()));
                Piece::Unexpanded(body, cause)
            }
            Ok(Reference { subject: Subject::Label(name), .. }) if !is_label_key(&name) => Piece::Text,
            Ok(reference) => Piece::Reference(reference, rest),
            Err(cause) if allowed_schemes.contains(scheme) => Piece::Unexpanded(body, cause),
            Err(_) => Piece::Text,
        }
    }

    fn allow(&self, reference: Reference) -> Result<Reference, String> {
        match self.missing_use(&reference.subject) {
            Some(item) => Err(format!(
                "{} is not in the entry's uses: add it there, or take the reference out of the template",
                quote(&item.to_string())
            )),
            None => apply_policy(reference, &self.labels, &self.facts),
        }
    }

    /// If `uses` does not allow the subject, returns the narrowest item that would allow it.
    fn missing_use(&self, subject: &Subject) -> Option<Use> {
        let items = Use::allowing(subject);
        if items.iter().any(|item| self.uses.contains(item)) { None } else { items.into_iter().next() }
    }
}

/// True if the reference is left as text when `uses` does not allow it. Any other reference that `uses` does not allow
/// blocks the snapshot.
fn needs_opt_in(reference: &Reference) -> bool {
    matches!(reference.subject, Subject::Fact(_) | Subject::Otel) || !reference.filters.is_empty()
}

fn unexpanded(line: usize, body: &str, cause: &str, may_be_secret: bool) -> String {
    if may_be_secret {
        return format!(
            "line {line} of its template has a ${{...}} that stays as text: it is malformed, or not in uses"
        );
    }
    format!("line {line} of its template: {} stays as text: {cause}", quote(&format!("${{{body}}}")))
}

fn can_hold_text(subject: &Subject) -> bool {
    matches!(subject, Subject::Key(..) | Subject::VolumeFile(..) | Subject::Pod(PodValue::Annotation(_)))
}
