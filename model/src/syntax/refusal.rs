//! The error that explains to a pod's author why a request was refused.

use std::fmt;

/// The maximum number of causes that are kept. Further causes are only counted, because hostile input can contain an
/// error in every two bytes.
const MAX_CAUSES: usize = 256;
/// The length after which a message stops listing causes. The message is sent in a gRPC header, and clients drop the
/// connection if a header is too large.
const MAX_MESSAGE_BYTES: usize = 6000;
const MAX_QUOTED_CHARS: usize = 120;

/// An error that lists every cause for which a request is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(Causes);

impl Refusal {
    /// A refusal with a single cause.
    pub fn one(cause: impl Into<String>) -> Self {
        Self(Causes { listed: vec![cause.into()], unlisted: 0 })
    }

    /// The causes that were kept, in the order in which they were found. [`Refusal::lines`] also counts the rest.
    pub fn causes(&self) -> &[String] {
        &self.0.listed
    }

    /// The causes, and then a count of those that were too many to keep.
    pub fn lines(&self) -> Vec<String> {
        let more = (self.0.unlisted > 0).then(|| format!("and {} more", self.0.unlisted));
        self.0.listed.iter().cloned().chain(more).collect()
    }
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = 0;
        let mut left = self.0.listed.len() + self.0.unlisted;
        for cause in &self.0.listed {
            if bytes > MAX_MESSAGE_BYTES {
                break;
            }
            write!(f, "{}{cause}", if bytes == 0 { "" } else { "; " })?;
            bytes += cause.len();
            left -= 1;
        }
        if left > 0 { write!(f, "; and {left} more") } else { Ok(()) }
    }
}

/// Collects error messages, so that a parser can continue after the first error.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Causes {
    listed: Vec<String>,
    unlisted: usize,
}

impl Causes {
    /// Records a cause, unless it is a duplicate.
    pub fn add(&mut self, cause: impl Into<String>) {
        let cause = cause.into();
        if self.listed.len() == MAX_CAUSES {
            self.unlisted += 1;
        } else if !self.listed.contains(&cause) {
            self.listed.push(cause);
        }
    }

    /// Returns the value of a successful result. For an error, records its message with `place` as a prefix, and
    /// returns `None`.
    pub fn at<T>(&mut self, place: impl fmt::Display, result: Result<T, String>) -> Option<T> {
        result.map_err(|cause| self.add(format!("{place}: {cause}"))).ok()
    }

    /// Like [`Causes::at`], but for an error with several causes. An empty `place` adds no prefix.
    pub fn take<T>(&mut self, place: &str, result: Result<T, Refusal>) -> Option<T> {
        let Refusal(causes) = match result {
            Ok(value) => return Some(value),
            Err(refusal) => refusal,
        };
        for cause in causes.listed {
            self.add(if place.is_empty() { cause } else { format!("{place}: {cause}") });
        }
        self.unlisted += causes.unlisted;
        None
    }

    /// Returns the value if no cause was recorded, and the refusal otherwise.
    ///
    /// Pass `None` only after recording a cause, or the refusal will give no reason.
    pub fn finish<T>(self, value: Option<T>) -> Result<T, Refusal> {
        value.filter(|_| self.listed.is_empty()).ok_or(Refusal(self))
    }
}

/// Quotes untrusted text for a message, escaped to one line and truncated if it is long.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
