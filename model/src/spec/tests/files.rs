use serde_json::json;

use super::{assert_cause, parse};

#[test]
fn each_bad_entry_is_refused_with_its_cause() {
    let rows = [
        ("path: a", "this is not a list"),
        ("- {path: a, secret: s}\n---\n- {path: b, secret: s}", "more than one YAML document"),
        ("- a", "files entry 1: this is not a map"),
        ("- path: a\n\tcontent: x", "indent with spaces"),
        ("- {path: a, content: ${pod:name}}", "put the value in quotes"),
        ("- path: a\n  content: x\0", "NUL"),
        ("- path: a\n  content: !important note", "put the value in quotes"),
        ("- path: a\n  content: {a: 1}", "content: this is a YAML list or map"),
        ("- path: a\n  content: #!/bin/sh", "content: there is no value"),
        ("- {path: a, content: }", "content: there is no value"),
        ("- &a [*a]", "inside its own anchor"),
        ("- {<<: x}", "<< takes a map"),
        ("- {content: x}", "there is no path"),
        ("- {path: a}", "exactly one of"),
        ("- {path: a, directory: false}", "exactly one of"),
        ("- {path: a, content: x, secret: s}", "exactly one of"),
        (
            "- {path: a, content: x, optinal: true}",
            r#"entry 1 ("a"): unknown field "optinal": did you mean "optional""#,
        ),
        ("- {path: a, content: x, content: y}", "given twice"),
        ("- {path: a, content: x, optional: maybe}", "optional: \"maybe\" is not one of true"),
        ("- {path: a, content: x, mode: 384}", "0600 read as decimal"),
        ("- {path: a, content: x, uid: me}", "uid: \"me\" is not a number"),
        ("- {path: a, secret: ns/s}", "own namespace"),
        ("- {path: a, directory: true, mode: 0700}", "a directory takes no mode"),
        ("- {path: ., content: x}", "only a whole secret"),
        ("- {path: ./, directory: true}", "only a whole secret"),
        ("- {path: a/, content: x}", "cannot end in"),
        ("[{path: a, content: x}, {path: ./a, content: y}]", "both files entry 1 and files entry 2"),
        (
            "[{path: ., secret: s}, {path: ., secret: s}]",
            "\".\" comes from both files entry 1 (Secret \"s\") and files entry 2",
        ),
        (
            "[{path: a, content: x}, {path: a/b/c, content: y}]",
            "a file for files entry 1 but a directory for files entry 2",
        ),
        ("[{path: a, secret: s}, {path: a, content: y}]", "a file for files entry 2 but a directory for files entry 1"),
    ];
    for (files, words) in rows {
        assert_cause(files, parse(&[("files", files)]), words);
    }
    let live = [("refresh", "live"), ("files", "- {path: a, directory: true}")];
    assert_cause("live", parse(&live), "refresh: live");
    let over = [("owners", "direct"), ("files", "- {path: owners/pod.json, content: x}")];
    assert_cause("over", parse(&over), "both the owners attribute and files entry 1");
}

#[test]
fn each_bad_path_is_refused_with_its_cause() {
    let entry = |path: &str| parse(&[("files", &json!([{"path": path, "content": "x"}]).to_string())]);
    let long = ["a".repeat(204).as_str(); 5].join("/");
    let rows = [
        ("", "is empty"),
        ("/etc/passwd", "is absolute"),
        ("../a", "has a \"..\" part"),
        ("a/../b", "has a \"..\" part"),
        ("..data", "starts with \"..\""),
        (".//..meta/snapshot.json", "starts with \"..\""),
        ("a\0b", "control character"),
        ("a\nb", "control character"),
        (&"a".repeat(256), "longer than 255"),
        (&format!("{long}a"), "longer than 1024"),
        (&["a"; 33].join("/"), "more than 32 levels"),
    ];
    for (path, words) in rows {
        assert_cause(path, entry(path), words);
    }
    for path in [".a", "a/..b", "a b/é", &"a".repeat(255), &long, &["a"; 32].join("/")] {
        assert_eq!(entry(path).unwrap().entries()[0].path, path);
    }
}

#[test]
fn each_bad_reference_is_refused_with_its_cause() {
    let rows = [
        ("${HOME}", "write $${ for a literal ${"),
        ("${}", "is not one of label, secret, configMap, controller, top, pod, node"),
        ("${env:HOME}", "\"env\" is not one of"),
        ("a ${label:zone", "\"${label:zone\" is never closed"),
        ("${label:example.com/rack:-none}", "is not allowed"),
        ("${label}", "is not a label key"),
        ("${label:zone:none}", "is not a label key"),
        ("${label:zone:-${label:region}}", "cannot hold another"),
        ("${label:zone|yaml}", "is not one of json, shell, url, base64"),
        ("${label:zone|json|shell}", "one encoding comes last"),
        ("${label:zone:-a|b}", "a default holds no '|'"),
        ("${secret:db}", "write NAME/KEY"),
        ("${secret:ns/db/key}", "is not a key of a Secret"),
        ("${secret:db/..data}", "is not a key of a Secret"),
        ("${configMap:../key}", "is not the name of a ConfigMap"),
        ("${node:namespace}", "is not one of name, kind, uid, apiVersion"),
    ];
    for (content, words) in rows {
        assert_cause(content, parse(&[("files", &json!([{"path": "a", "content": content}]).to_string())]), words);
    }
}

#[test]
fn every_way_to_write_the_list_means_the_same() {
    let clean =
        "- path: a\n  content: |\n    ${pod:name}\n  mode: \"0600\"\n- path: b\n  configMap: c\n  mode: \"0600\"\n";
    let forms = [
        &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        &format!("---\n# nothing\n---\n{clean}-\n---\n"),
        &clean.replace("\"0600\"", "0600"),
        &clean.replace("\"0600\"", "0o600 # private"),
        &clean.replace("path", "Path").replace("configMap", "CONFIGMAP").replace("pod:name", "POD:Name"),
        &clean.replace("path: ", "path:\t./"),
        "[\n\t{\"path\":\"a\",\"content\":\"${pod:name}\\n\",\"mode\":\"0600\"},\n\t{\"path\":\"b\",\"configMap\":\"c\",\"mode\":\"0600\"}\n]",
        "- {<<: &private {mode: 0600, path: z}, path: a, content: \"${pod:name}\\n\"}\n- {path: b, configMap: c, <<: [*private]}",
    ];
    for form in forms {
        assert_eq!(parse(&[("files", form)]), Ok(parse(&[("files", clean)]).unwrap()), "{form:?}");
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    // With its aliases expanded, each of these documents would have 9^40 nodes.
    let lists = (1..=40).map(|n| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let merges = (1..=40).map(|n| format!("- &a{n} {{<<: [{}]}}\n", format!("*a{},", n - 1).repeat(9)));
    let wide =
        format!("- {{path: a, content: &a0 {}}}\n{}", "x".repeat(100_000), "- {path: b, content: *a0}\n".repeat(5000));
    for bomb in [
        "- &a0 []\n".to_owned() + &String::from_iter(lists),
        "- &a0 {}\n".to_owned() + &String::from_iter(merges),
        wide,
    ] {
        assert_cause("bomb", parse(&[("files", &bomb)]), "aliases stand for more than 262144 bytes");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let through_aliases = (1..200).map(|n| format!("- &a{n} [*a{}]\n", n - 1));
    let through_aliases = "- &a0 []\n".to_owned() + &String::from_iter(through_aliases);
    for deep in
        ["[".repeat(200_000), "{a: ".repeat(50_000), "- ".repeat(100_000), "? ".repeat(100_000), through_aliases]
    {
        let message = parse(&[("files", &deep)]).unwrap_err().to_string();
        assert!(message.contains("levels deep") || message.contains("recursion limit"), "{message}");
    }
}

#[test]
fn what_aliases_stand_for_counts_as_held() {
    let copies = (0..150).map(|n| format!("- {{path: f{n}, content: *a}}\n"));
    let files = format!("- path: a\n  content: &a {}\n{}", "${pod:uid}.".repeat(150), String::from_iter(copies));
    let held = parse(&[("files", &files)]).unwrap().held_bytes();
    assert!(files.len() < 6000 && held > 151 * 300 * size_of::<crate::spec::Part>() as u64, "{held}");
    assert!(parse(&[]).unwrap().held_bytes() < 4096);
}
