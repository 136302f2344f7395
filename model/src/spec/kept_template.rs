//! A `template` entry: where its text is kept, what that text may reach, and how the text is read.
//!
//! Whoever edits the text is not the pod's author. So it gets only what the entry's `uses` lists, and it is read
//! leniently: most programs have a `${...}` of their own, and only those of this driver's forms are references.

use std::collections::BTreeSet;

use super::paths;
use super::template::{self, Part, PodValue, Reference, Subject, Template, Whose};
use crate::policy::LabelPolicy;
use crate::source::{Kind, ObjectName};
use crate::syntax::{Refusal, names, quote, values};

/// A parsed reference takes many times the room of its text, so one volume's templates may have only this many.
pub const MAX_REFERENCES: usize = 10_000;
const UNNAMED: &str = "what it names is neither an allowed label nor in the entry's uses: add it there, or take the \
                       reference out of the template";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeptTemplate {
    /// The one reference whose value is the template's text.
    pub text: Template,
    pub uses: BTreeSet<Use>,
    labels: LabelPolicy,
}

/// One item of `uses`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    /// One key of an object, or else all of them.
    Object(ObjectName, Option<String>),
    /// One file of a built-in volume, or else all of them.
    Volume(String, Option<String>),
    /// The pod's controllers, its `ownerReferences` and its Node.
    Owners,
    /// The pod's own fields, labels and annotations.
    Pod,
}

#[derive(Clone, Copy)]
enum UseScheme {
    Object(Kind),
    Volume,
    Owners,
    Pod,
}

const USE_SCHEMES: [(&str, UseScheme); 5] = [
    ("secret", UseScheme::Object(Kind::Secret)),
    ("configMap", UseScheme::Object(Kind::ConfigMap)),
    ("volume", UseScheme::Volume),
    ("owners", UseScheme::Owners),
    ("pod", UseScheme::Pod),
];

impl Use {
    pub fn parse(item: &str) -> Result<Self, String> {
        let (scheme, rest) = item.split_once(':').unwrap_or((item, ""));
        let (name, part) = rest.split_once('/').map_or((rest, None), |(name, part)| (name, Some(part)));
        let with_example = |cause| format!("{cause}: write items such as secret:db/password, configMap:flags or pod");
        match values::keyword(scheme, &USE_SCHEMES).map_err(with_example)? {
            UseScheme::Object(_) | UseScheme::Volume if rest.is_empty() => {
                Err(format!("{} names nothing: write {scheme}:NAME, with no space", quote(item)))
            }
            UseScheme::Object(kind) => {
                Ok(Self::Object(names::object(kind, name)?, part.map(|key| names::data_key(kind, key)).transpose()?))
            }
            UseScheme::Volume => Ok(Self::Volume(names::volume(name)?, part.map(paths::clean_item).transpose()?)),
            UseScheme::Owners | UseScheme::Pod if !rest.is_empty() => {
                Err(format!("{} has no parts: write only {scheme}", quote(item)))
            }
            UseScheme::Owners => Ok(Self::Owners),
            UseScheme::Pod => Ok(Self::Pod),
        }
    }

    /// The narrowest item that allows the subject. A label of the node needs none.
    fn needed_for(subject: &Subject) -> Option<Self> {
        Some(match subject {
            Subject::Label(_) => return None,
            Subject::Key(object, key) => Self::Object(object.clone(), Some(key.clone())),
            Subject::VolumeFile(volume, path) => Self::Volume(volume.clone(), Some(path.clone())),
            Subject::Owner(Whose::Pod, _) | Subject::Pod(_) => Self::Pod,
            Subject::Owner(Whose::Controller | Whose::Top | Whose::Node, _) | Subject::OwnerReferences => Self::Owners,
        })
    }

    /// The item for the whole of what this is a part of.
    fn whole(&self) -> Self {
        match self {
            Self::Object(object, _) => Self::Object(object.clone(), None),
            Self::Volume(volume, _) => Self::Volume(volume.clone(), None),
            Self::Owners | Self::Pod => self.clone(),
        }
    }

    /// As one would type it.
    fn typed(&self) -> String {
        let (scheme, name, part) = match self {
            Self::Object(ObjectName { kind: Kind::Secret, name }, key) => ("secret", name, key),
            Self::Object(ObjectName { kind: Kind::ConfigMap, name }, key) => ("configMap", name, key),
            Self::Volume(name, path) => ("volume", name, path),
            Self::Owners => return "owners".to_owned(),
            Self::Pod => return "pod".to_owned(),
        };
        format!("{scheme}:{name}{}", part.as_ref().map(|part| format!("/{part}")).unwrap_or_default())
    }
}

impl KeptTemplate {
    /// `typed` is the entry's `template` field.
    pub fn parse(typed: &str, uses: BTreeSet<Use>, labels: &LabelPolicy) -> Result<Self, Refusal> {
        let text = Template::parse(values::trim(typed), labels)?;
        match text.parts() {
            [Part::Reference(Reference { encoding: None, subject, .. })] if can_hold_text(subject) => {
                Ok(Self { text, uses, labels: labels.clone() })
            }
            _ => Err(Refusal::one(
                "give one reference to the value that holds the text, such as ${configMap:app/app.yml}, with no \
                 encoding; text of its own goes in content",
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

    /// About how much heap memory this holds.
    pub fn held_bytes(&self) -> usize {
        let uses = self.uses.iter().map(|item| size_of::<Use>() + item.typed().len());
        size_of::<Self>() + self.text.held_bytes() + uses.sum::<usize>() + self.labels.held_bytes()
    }

    /// Reads the template's text, and gives it with the line of each reference. `room` is how many more references the
    /// volume may have, and is reduced by those found.
    pub fn read(&self, text: &[u8], may_be_secret: bool, room: &mut usize) -> Result<(Template, Vec<usize>), String> {
        // UTF-16 with no byte order mark passes for UTF-8, and only its NULs give it away.
        let text = str::from_utf8(text).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("its template is not text in UTF-8: save it as that")?;
        let (mut parts, mut lines) = (Vec::new(), Vec::new());
        let mut pieces = text.split("${");
        let mut literal = pieces.next().unwrap_or_default().to_owned();
        let mut line = 1 + literal.matches('\n').count();
        let mut is_escaped = literal.ends_with('$');
        for piece in pieces {
            match own_reference(piece) {
                Some(_) if is_escaped => literal.extend(["{", piece]),
                None => literal.extend(["${", piece]),
                Some((reference, rest)) => {
                    if let Err(cause) = self.allow(&reference.subject) {
                        let cause = if may_be_secret { UNNAMED } else { &cause };
                        return Err(format!("line {line} of its template: {cause}"));
                    }
                    *room = room.checked_sub(1).ok_or_else(|| {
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
        Ok((Template::of(parts), lines))
    }

    fn allow(&self, subject: &Subject) -> Result<(), String> {
        if let Subject::Label(key) = subject {
            self.labels.resolve(key)?;
        }
        match Use::needed_for(subject) {
            Some(item) if !self.uses.contains(&item) && !self.uses.contains(&item.whole()) => Err(format!(
                "{} is not in the entry's uses: add it there, or take the reference out of the template",
                quote(&item.typed())
            )),
            _ => Ok(()),
        }
    }
}

fn can_hold_text(subject: &Subject) -> bool {
    matches!(subject, Subject::Key(..) | Subject::VolumeFile(..) | Subject::Pod(PodValue::Annotation(_)))
}

/// The reference that `piece` starts with, which follows a `${`, and the text after it. `None` if it is not of this
/// driver's forms.
fn own_reference(piece: &str) -> Option<(Reference, &str)> {
    let (body, rest) = piece.split_once('}')?;
    // Spring's `${LABEL:main}` is an environment variable with a default, and those are written in capitals.
    let scheme = body.split([':', '|']).next()?;
    if !scheme.contains(|letter: char| letter.is_ascii_lowercase()) {
        return None;
    }
    Some((template::reference(body, &LabelPolicy::any()).ok()?, rest))
}
