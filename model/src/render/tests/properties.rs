//! Seeded property tests that parse random attributes, `files` entries and references, and render the result.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::world::World;

const CASES: u32 = 2000;

/// Runs `check` on random inputs. `check` returns whether its input produced a snapshot. Both outcomes must be common,
/// or the inputs would test too little.
fn hold<S: Strategy>(strategy: S, check: impl Fn(S::Value) -> bool) {
    let config = Config { cases: CASES, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() };
    let rendered = Cell::new(0);
    let result = TestRunner::new(config).run(&strategy, |input| {
        rendered.set(rendered.get() + u32::from(check(input)));
        Ok(())
    });
    result.unwrap();
    assert!((CASES / 20..CASES * 19 / 20).contains(&rendered.get()), "{} of {CASES} rendered", rendered.get());
}

/// Joins up to `most` of the `|`-separated pieces, with an occasional random character. `¦` stands for a literal `|`.
fn random_text(pieces: &'static str, most: usize) -> impl Strategy<Value = String> {
    let pieces = select(Vec::from_iter(pieces.split('|'))).prop_map(|piece| piece.replace('¦', "|"));
    vec(prop_oneof![15 => pieces, 1 => any::<char>().prop_map(String::from)], 1..=most).prop_map(String::from_iter)
}

fn content() -> impl Strategy<Value = String> {
    let pieces = "${label:zone}|${secret:db/password¦json}|${secret:raw/bytes¦shell}|${top:name}|${node:uid¦url}|\
                  ${configMap:app/|${label:region|${|$${|$|}|a}|:-|¦base64|¦|:|/|a|\n";
    random_text(pieces, 5)
}

#[test]
fn any_attributes_give_a_safe_message_or_a_safe_tree() {
    let pair = |name: &'static str, pieces| (random_text(name, 1), random_text(pieces, 3));
    let attribute = prop_oneof![
        pair("owners|OWNERS", "chain|direct| |\n"),
        pair("topology", "all |zone |region? |example.com/rack |example.com |topology.k8s.io/|..|,|[|]|?"),
        pair("secrets|configMaps", "db |raw |app |gone? |../|- |\"|#|,|\r\n"),
        pair("mode|uid|gid", "0|0o|4|77|8|-"),
        pair("refresh|matchAnnotation", "live|never|v| "),
    ];
    let world = World::new();
    hold(vec(attribute, 1..4), |pairs| {
        world.assert_sound(&pairs.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect::<Vec<_>>())
    });
}

#[test]
fn no_list_of_files_leaves_the_volume() {
    let source = prop_oneof![
        content().prop_map(|content| ("content", content)),
        select(vec![("secret", "db"), ("configMap", "app"), ("secret", "gone"), ("directory", "true")])
            .prop_map(|(field, value)| (field, value.to_owned())),
    ];
    let entry = (random_text("a|b|a/|./|.|..|../|/|..data|password|secrets/db/", 4), source, any::<bool>())
        .prop_map(|(path, (field, value), optional)| json!({"path": path, field: value, "optional": optional}));
    let world = World::new();
    hold(vec(entry, 1..4), |entries| world.assert_sound(&[("secrets", "db"), ("files", &json!(entries).to_string())]));
}

#[test]
fn damaged_yaml_gives_a_safe_message_or_a_safe_tree() {
    let clean = "- &a\n  path: a/b\n  content: |\n    ${label:zone}\n  mode: 0600\n- {<<: *a, path: \"c\"}\n- path: .\n  secret: db\n";
    let edits = vec((0..clean.len(), random_text("\n| |\t|- |: |[|]|{|}|&a |*a|!|\"|'|#|---\n|../|\0|? ", 2)), 1..3);
    let world = World::new();
    hold(edits, |mut edits| {
        let mut text = clean.to_owned();
        edits.sort();
        edits.iter().rev().for_each(|(at, piece)| text.insert_str(*at, piece));
        world.assert_sound(&[("files", &text)])
    });
}

#[test]
fn any_content_gives_a_safe_message_or_a_safe_tree_and_can_be_escaped() {
    let world = World::new();
    hold(content(), |content| {
        assert_eq!(world.expand(&content.replace("${", "$${")).unwrap(), content.as_bytes());
        world.assert_sound(&[("files", &json!([{"path": "f", "content": content}]).to_string())])
    });
}
