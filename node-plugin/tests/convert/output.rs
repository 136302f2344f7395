//! `convert` preserves the meaning of every scalar and key, and keeps the comments.

use proptest::prelude::*;
use serde_json::json;

use crate::convert;

#[track_caller]
fn passed_through(input: &str) -> String {
    let outcome = convert(&[], input);
    assert_eq!((outcome.code, &*outcome.err), (0, "note: no volume was converted\n"));
    outcome.out
}

#[test]
fn scalars_keys_and_comments_stay_as_they_were_typed() {
    let text = r#"---
# Source: a/templates/b.yaml
kind: Example # beside a value
values:
  # above a key
  - 0440
  - "0440"
  - no
  - "no"
  - 1.10
  - "1.10"
  - 1_000
  - 123456789012345678901234567890
  - 2001-02-03
  - ~
  -
  - ""
  # above an item
  - - []
    - {}
keys:
  on: 1
  "off": 2
  1.10: 3
  "1.20": 4
  "<<": 5
  empty:
blocks:
  clipped: |
    # not a comment
      indented

    ---
  stripped: |-
    a
    b
  kept: |+
    a

# at the end
"#;
    assert_eq!(passed_through(text), text);
}

#[test]
fn other_styles_keep_their_meaning() {
    for (typed, written) in [
        ("'it''s'", "\"it's\""),
        ("'word'", "word"),
        ("'Y'", "\"Y\""),
        ("!!str 12", "\"12\""),
        ("!!int '12'", "12"),
        (">\n  a\n  b\n", "|\n  a b"),
        (">-\n  12\n", "\"12\""),
        ("|2\n    a\n  b\n", r#""  a\nb\n""#),
        ("a\n  b", "a b"),
        (r#""\r\n\0\u0085\u2028\ufeff""#, r#""\u000d\n\u0000\u0085\u2028\ufeff""#),
    ] {
        assert_eq!(passed_through(&format!("a: {typed}")), format!("---\na: {written}\n"));
    }
    assert_eq!(passed_through("a: &x 0440\nno: *x\n'yes': *x"), "---\na: 0440\nno: 0440\n\"yes\": 0440\n");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_string_survives_as_a_key_and_as_a_value(
        strings in prop::collection::vec("([ \t\r\n\n\n:#'\"\\\\|>?,&*!%@`~<.0aynN-]|\\PC|\\pC){0,8}", 50),
    ) {
        let items: Vec<_> = strings.iter().map(|text| json!([text, {text: text}])).collect();
        let object = json!({"kind": "Example", "strings": items});
        // YAML forbids some characters that JSON may leave as they are.
        let escape = |c: char| match c {
            '\u{7f}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
            _ => c.to_string(),
        };
        let out = passed_through(&object.to_string().chars().map(escape).collect::<String>());
        prop_assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&out).unwrap(), object);
    }
}
