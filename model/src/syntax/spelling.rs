//! Suggests corrections for misspelt words.

/// Returns the choice with the smallest edit distance from `typed`, ignoring letter case. A choice is preferred if it
/// starts with `typed`, or if `typed` starts with it.
pub fn nearest<'a>(typed: &str, choices: &[&'a str]) -> Option<&'a str> {
    choices.iter().copied().min_by_key(|choice| distance(typed, choice))
}

/// Like [`nearest`], but returns a choice only if `typed` looks like a misspelling of it.
pub fn misspelt<'a>(typed: &str, choices: &[&'a str]) -> Option<&'a str> {
    nearest(typed, choices).filter(|choice| {
        let (differs_at_start, edits) = distance(typed, choice);
        !differs_at_start || edits <= choice.len().div_ceil(4).min(3)
    })
}

fn distance(typed: &str, choice: &str) -> (bool, usize) {
    let typed = typed.trim().chars().take(64).collect::<String>().to_ascii_lowercase();
    let shares_start = typed.len() >= 3 && (choice.starts_with(&typed) || typed.starts_with(choice));
    (!shares_start, strsim::damerau_levenshtein(&typed, choice))
}
