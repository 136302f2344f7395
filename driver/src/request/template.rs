//! Parses the `content` of a `files` entry: text with `${...}` references.

use super::refusal::Causes;
use super::{LabelPolicy, Refusal, names, quote, values};
use crate::source::{Kind, ObjectName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Reference(Reference),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub subject: Subject,
    pub default: Option<String>,
    pub encoding: Option<Encoding>,
}

/// What a reference names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A full key, which the policy allows.
    Label(String),
    Key(ObjectName, String),
    Owner(Whose, Field),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    Controller,
    Top,
    Pod,
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Name,
    Kind,
    Uid,
    ApiVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Shell,
    Url,
    Base64,
}

#[derive(Clone, Copy)]
enum Scheme {
    Label,
    Object(Kind),
    Owner(Whose),
}

const SCHEMES: [(&str, Scheme); 7] = [
    ("label", Scheme::Label),
    ("secret", Scheme::Object(Kind::Secret)),
    ("configMap", Scheme::Object(Kind::ConfigMap)),
    ("controller", Scheme::Owner(Whose::Controller)),
    ("top", Scheme::Owner(Whose::Top)),
    ("pod", Scheme::Owner(Whose::Pod)),
    ("node", Scheme::Owner(Whose::Node)),
];
const FIELDS: [(&str, Field); 4] =
    [("name", Field::Name), ("kind", Field::Kind), ("uid", Field::Uid), ("apiVersion", Field::ApiVersion)];
const ENCODINGS: [(&str, Encoding); 4] =
    [("json", Encoding::Json), ("shell", Encoding::Shell), ("url", Encoding::Url), ("base64", Encoding::Base64)];
const ESCAPE: &str = "write $${ for a literal ${";

impl Template {
    pub fn parse(text: &str, labels: &LabelPolicy) -> Result<Self, Refusal> {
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
            match reference(body, labels) {
                Ok(reference) => parts.push(Part::Reference(reference)),
                Err(cause) => causes.add(format!("{}: {cause}", quote(typed))),
            }
            rest = after;
        }
        parts.push(Part::Text(literal + rest));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        parts.shrink_to_fit();
        causes.finish(Some(Self { parts }))
    }

    /// The value of one label, and nothing else.
    pub(super) fn label(key: &str) -> Self {
        let subject = Subject::Label(key.to_owned());
        Self { parts: vec![Part::Reference(Reference { subject, default: None, encoding: None })] }
    }

    pub(super) fn held_bytes(&self) -> usize {
        let text = |part: &Part| match part {
            Part::Text(text) => text.capacity(),
            Part::Reference(Reference { subject, default, .. }) => {
                let name = match subject {
                    Subject::Label(key) => key.len(),
                    Subject::Key(object, key) => object.name.len() + key.len(),
                    Subject::Owner(..) => 0,
                };
                name + default.as_ref().map_or(0, String::len)
            }
        };
        size_of_val(&self.parts[..]) + self.parts.iter().map(text).sum::<usize>()
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reference(reference) => Some(reference),
            Part::Text(_) => None,
        })
    }
}

/// Reads `SCHEME:NAME[:-DEFAULT][|ENCODING]`.
fn reference(body: &str, labels: &LabelPolicy) -> Result<Reference, String> {
    if body.contains("${") {
        return Err("a reference cannot hold another: close the first with }, and give plain text as a default".into());
    }
    let (scheme, rest) = body.split_once(':').unwrap_or((body, ""));
    let scheme = values::keyword(scheme, &SCHEMES).map_err(|cause| format!("{cause} ({ESCAPE})"))?;
    let (rest, encoding) = rest.split_once('|').map_or((rest, None), |(rest, encoding)| (rest, Some(encoding)));
    let encoding = encoding.map(|encoding| values::keyword(encoding, &ENCODINGS)).transpose();
    let encoding =
        encoding.map_err(|cause| format!("{cause} (one encoding comes last, and a default holds no '|')"))?;
    let (name, default) = rest.split_once(":-").map_or((rest, None), |(name, text)| (name, Some(text.to_owned())));
    let name = name.trim();
    let subject = match scheme {
        Scheme::Label => Subject::Label(labels.resolve(name)?),
        Scheme::Owner(whose) => Subject::Owner(whose, values::keyword(name, &FIELDS)?),
        Scheme::Object(kind) => {
            let (name, key) = name.split_once('/').ok_or("there is no key: write NAME/KEY")?;
            if !names::is_data_key(key) {
                return Err(format!(
                    "{} is not a key of a {kind}: write NAME/KEY, with letters, digits, '-', '_' and '.' in the key",
                    quote(key)
                ));
            }
            Subject::Key(names::object(kind, name)?, key.to_owned())
        }
    };
    Ok(Reference { subject, default, encoding })
}
