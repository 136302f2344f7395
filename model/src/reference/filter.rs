//! The filters `trim` and `field`. A value may come from a Secret, so errors never quote the value or a parser's
//! message about it.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::syntax::{quote, values};

const MAX_POINTER_PARTS: usize = 32;
const MAX_DEPTH: usize = 128;
/// The maximum number of bytes that the filters of one snapshot may read. A filter can read a large value and write
/// only a few bytes, so the limit on a volume's size does not bound this work.
const MAX_READ_BYTES: usize = 256 << 20;

/// A step that changes a reference's value before it is encoded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// Drops the white space at both ends.
    Trim,
    /// Extracts the string or number at this JSON Pointer (RFC 6901) from a JSON value.
    Field(String),
}

/// Why a filter failed on a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterFault<'a> {
    /// The JSON has nothing at this pointer.
    NoField(&'a str),
    /// The filter cannot process the value. The text completes a message that starts with the value's name.
    Unfit(&'static str),
}

/// How many more bytes the filters of one snapshot may read.
pub struct FilterBudget(Cell<usize>);

impl Default for FilterBudget {
    fn default() -> Self {
        Self(Cell::new(MAX_READ_BYTES))
    }
}

impl FilterBudget {
    fn spend(&self, bytes: usize) -> Result<(), FilterFault<'static>> {
        let fault =
            "makes the volume's filters read more than their limit of 256 MiB: use fewer filters, or a smaller value";
        self.0.set(self.0.get().checked_sub(bytes).ok_or(FilterFault::Unfit(fault))?);
        Ok(())
    }
}

impl Filter {
    /// Reads the text after a `|`. Returns `None` if the text does not name a filter.
    pub fn parse(step: &str) -> Option<Result<Self, String>> {
        let (name, argument) = step.split_once(':').map_or((step, None), |(name, rest)| (name, Some(rest)));
        match (&*values::trim(name).to_ascii_lowercase(), argument) {
            ("trim", None) => Some(Ok(Self::Trim)),
            ("field", pointer) => Some(field_filter(values::trim(pointer.unwrap_or_default()))),
            _ => None,
        }
    }

    /// The approximate memory that the filter uses, in bytes.
    pub fn held_bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Field(pointer) = self { pointer.len() } else { 0 }
    }

    /// Passes the value through each filter in turn.
    pub fn apply<'f, 'v>(
        filters: &'f [Self],
        value: &'v [u8],
        budget: &FilterBudget,
    ) -> Result<Cow<'v, [u8]>, FilterFault<'f>> {
        filters.iter().try_fold(Cow::Borrowed(value), |value, filter| {
            budget.spend(value.len())?;
            Ok(match (filter, value) {
                (Self::Trim, Cow::Borrowed(value)) => Cow::Borrowed(trim(value)),
                (Self::Trim, Cow::Owned(value)) => Cow::Owned(trim(&value).to_vec()),
                (Self::Field(pointer), value) => Cow::Owned(field(&value, pointer, budget)?.into_bytes()),
            })
        })
    }
}

fn field_filter(pointer: &str) -> Result<Filter, String> {
    let has_bad_escape = pointer.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1']));
    if !pointer.starts_with('/') || has_bad_escape {
        return Err(format!(
            "{} is not a JSON Pointer: write field:/db/password, with ~1 for a '/' in a name and ~0 for a '~'",
            quote(pointer)
        ));
    }
    if pointer.matches('/').count() > MAX_POINTER_PARTS {
        return Err(format!("the JSON Pointer of |field has more than {MAX_POINTER_PARTS} parts"));
    }
    Ok(Filter::Field(pointer.to_owned()))
}

fn trim(value: &[u8]) -> &[u8] {
    str::from_utf8(value).map_or_else(|_| value.trim_ascii(), |text| values::trim(text).as_bytes())
}

/// Returns the string or number at `pointer`. A number keeps its original digits, which a conversion to a float could
/// change.
fn field<'f>(json: &[u8], pointer: &'f str, budget: &FilterBudget) -> Result<String, FilterFault<'f>> {
    const NOT_JSON: FilterFault = FilterFault::Unfit("is not JSON, which |field needs: correct the value");
    let mut found = serde_json::from_slice::<&RawValue>(trim(json)).map_err(|_| NOT_JSON)?.get();
    if depth(found) > MAX_DEPTH {
        return Err(FilterFault::Unfit("nests more than 128 levels deep, which |field does not read: flatten it"));
    }
    for part in pointer.split('/').skip(1) {
        budget.spend(found.len())?;
        let inner = if found.starts_with('{') {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(found).map_err(|_| NOT_JSON)?;
            members.get(&part.replace("~1", "/").replace("~0", "~")).copied()
        } else if found.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(found).map_err(|_| NOT_JSON)?;
            part.parse::<usize>().ok().filter(|index| index.to_string() == part).and_then(|at| items.get(at).copied())
        } else {
            None
        };
        found = inner.ok_or(FilterFault::NoField(pointer))?.get();
    }
    match found.bytes().next() {
        Some(b'"') => serde_json::from_str(found).map_err(|_| NOT_JSON),
        Some(b'-' | b'0'..=b'9') => Ok(found.to_owned()),
        _ => Err(FilterFault::Unfit("has neither a string nor a number where |field points: correct the pointer")),
    }
}

/// Returns the maximum nesting depth of the objects and arrays in valid JSON.
fn depth(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0_usize, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'\\', true) => drop(bytes.next()),
            (b'"', _) => in_string = !in_string,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
