//! Parses one `${...}` reference. The caller applies the administrator's policy afterwards.

mod filter;
mod subject;
mod table;

pub(crate) use self::filter::{Filter, FilterBudget, FilterFault};
pub(crate) use self::subject::{Field, PodValue, ResourceField, Subject, Whose};
pub use self::table::{Allowed, FORMS, Form};
pub(crate) use self::table::{form_of, scheme, subject};
use crate::syntax::{quote, values};

/// The hint, used in error messages, that explains how to write a literal `${`.
pub(crate) const ESCAPE: &str = "write $${ for a literal ${";
const ENCODINGS: [(&str, Encoding); 4] =
    [("json", Encoding::Json), ("shell", Encoding::Shell), ("url", Encoding::Url), ("base64", Encoding::Base64)];
const MAX_FILTERS: usize = 8;

/// One `${SCHEME:NAME:-DEFAULT|FILTER|ENCODING}`, in which the default, the filters and the encoding are optional.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// The value that the reference refers to.
    pub subject: Subject,
    /// The text to use while the value is absent. A value that is present but empty is not replaced.
    pub default: Option<String>,
    /// The filters to apply to the value, in order. They are not applied to the default.
    pub filters: Box<[Filter]>,
    /// The encoding of the value or the default. With `None`, the bytes are copied unchanged.
    pub encoding: Option<Encoding>,
}

/// How a value is quoted or encoded, so that it can be embedded safely in the surrounding text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// A JSON string, with its quotes. The value must be UTF-8.
    Json,
    /// One word of a POSIX shell, in single quotes. The value must hold no NUL.
    Shell,
    /// Percent-encoding of all but letters, digits and `-._~`.
    Url,
    /// Standard base64, with padding and on one line.
    Base64,
}

impl Reference {
    /// Reads the text between `${` and `}`. The key of a node's label is left as it was typed.
    pub(crate) fn parse(body: &str) -> Result<Self, String> {
        if body.contains("${") {
            return Err(
                "a reference cannot hold another: close the first with }, and give plain text as a default".into()
            );
        }
        let (typed_scheme, rest) = body.split_at(body.find([':', '|']).unwrap_or(body.len()));
        let scheme = scheme(typed_scheme).map_err(|cause| format!("{cause} ({ESCAPE})"))?;
        let mut steps = rest.split('|');
        let rest = steps.next().unwrap_or_default();
        let (filters, encoding) = filters_and_encoding(steps)?;
        let (name, default) = rest.split_once(":-").map_or((rest, None), |(name, text)| (name, Some(text.to_owned())));
        let name = name.strip_prefix(':').unwrap_or(name).trim();
        Ok(Self { subject: subject(scheme, name)?, default, filters, encoding })
    }

    /// True if the reference has no filter and no encoding, so it expands to the value's exact bytes.
    pub(crate) fn is_verbatim(&self) -> bool {
        self.filters.is_empty() && self.encoding.is_none()
    }

    /// The approximate heap memory that the reference uses, in bytes.
    pub(crate) fn held_bytes(&self) -> usize {
        let filters = self.filters.iter().map(Filter::held_bytes).sum::<usize>();
        self.subject.held_bytes() + self.default.as_ref().map_or(0, String::len) + filters
    }
}

/// Reads the steps that follow each `|`.
fn filters_and_encoding<'a>(steps: impl Iterator<Item = &'a str>) -> Result<(Box<[Filter]>, Option<Encoding>), String> {
    let (mut filters, mut encoding) = (Vec::new(), None);
    for step in steps {
        if encoding.is_some() {
            return Err(format!("{} follows an encoding: one encoding comes last, after the filters", quote(step)));
        }
        match Filter::parse(step) {
            Some(_) if filters.len() == MAX_FILTERS => {
                return Err(format!("the reference has more than {MAX_FILTERS} filters"));
            }
            Some(filter) => filters.push(filter?),
            None => {
                let explain = |cause| {
                    format!("{cause}, trim, field:/POINTER (one encoding comes last, and a default holds no '|')")
                };
                encoding = Some(values::keyword(step, &ENCODINGS).map_err(explain)?);
            }
        }
    }
    Ok((filters.into(), encoding))
}
