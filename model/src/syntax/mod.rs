//! Parsers for basic user input, such as names, paths, values and YAML, and the error type that reports mistakes in it.

pub(crate) mod names;
pub mod paths;
mod refusal;
pub mod spelling;
pub(crate) mod values;
pub mod yaml;

pub use self::names::{is_dns_label, is_label_key, is_subdomain};
pub(crate) use self::refusal::Causes;
pub use self::refusal::{Refusal, quote};
