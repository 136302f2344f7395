mod attributes;
mod built_in;
mod files;
mod publish;

use super::volume::Spec;
use crate::policy::Policy;
use crate::syntax::Refusal;

fn parse(attributes: &[(&str, &str)]) -> Result<Spec, Refusal> {
    Spec::parse(attributes.iter().copied(), &Policy::default())
}

/// Asserts that `result` is a refusal with exactly one cause, which contains `words`.
#[track_caller]
fn assert_cause<T: std::fmt::Debug>(input: &str, result: Result<T, Refusal>, words: &str) {
    let refusal = result.expect_err(input);
    assert!(matches!(refusal.causes(), [cause] if cause.contains(words)), "{input:?} gave: {refusal}");
}
