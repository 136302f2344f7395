//! Tests that hostile values survive each encoding, by decoding them with an independent program.

use std::process::Command;

use super::world::World;
use crate::source::Kind;

fn texts() -> Vec<Vec<u8>> {
    let fixed = [
        "",
        "'",
        "''a'\\''",
        "\"; exit 9; \"",
        "'; exit 9; '",
        "$(exit 9) `exit 9` $HOME ${HOME} !! ~ * #",
        "line\nline\r\n\n",
        "\\",
        "${secret:db/password} $${x}",
        "\", \"admin\": true, \"\\u0041",
        "a+b c&d=e%41/?#:@",
        "-n é\u{2028}\u{1f600}\u{feff}\x1b\x7f",
    ];
    let ascii = (1..128).collect();
    fixed.iter().map(|text| text.as_bytes().to_vec()).chain([ascii]).collect()
}

/// Checks that encoded values decode unchanged. `command` gets the path of a file rendered from `content`, and must
/// print the value.
fn assert_round_trip(content: &str, more: &[&[u8]], command: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("file");
    for value in texts().iter().map(Vec::as_slice).chain(more.iter().copied()) {
        let mut world = World::new();
        world.put(Kind::Secret, "s", &[("k", value)]);
        std::fs::write(&file, world.expand(content).unwrap()).unwrap();
        let output = Command::new(command[0]).args(&command[1..]).arg(&file).output();
        let output = output.unwrap_or_else(|error| panic!("this test needs {}: {error}", command[0]));
        assert!(output.status.success() && output.stdout == value, "{}: {output:?}", value.escape_ascii());
    }
}

#[test]
fn a_plain_value_is_never_expanded_again() {
    assert_round_trip("${secret:s/k}${label:region:-}", &[b"\0\xff"], &["cat"]);
}

#[test]
fn shell_survives_a_real_shell() {
    for shell in ["sh", "bash"] {
        assert_round_trip("V=${secret:s/k|shell}\n", &[b"\xff\x81'"], &[shell, "-c", r#". "$0" && printf %s "$V""#]);
    }
}

#[test]
fn json_survives_a_real_parser() {
    let script =
        "import json, sys; [v] = json.load(open(sys.argv[1], 'rb')).values(); sys.stdout.buffer.write(v.encode())";
    assert_round_trip(r#"{"v": ${secret:s/k|json}}"#, &[b"\0"], &["python3", "-Sc", script]);
}

#[test]
fn url_survives_a_real_parser() {
    let script = "import sys; from urllib.parse import *
url = urlsplit(open(sys.argv[1]).read())
value = unquote_to_bytes(url.password)
assert url.hostname == 'db' and url.password == quote(value, safe='')
assert parse_qsl(url.query, True, encoding='latin-1') == [('q', value.decode('latin-1'))]
sys.stdout.buffer.write(value)";
    assert_round_trip("pg://me:${secret:s/k|url}@db/?q=${secret:s/k|url}", &[b"\0\xff"], &["python3", "-Sc", script]);
}

#[test]
fn base64_survives_a_real_decoder() {
    assert_round_trip("${secret:s/k|base64}", &[b"\0\xff\xfe", &[7; 5000]], &["base64", "-d"]);
}
