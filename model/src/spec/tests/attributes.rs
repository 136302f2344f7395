use super::{assert_cause, parse};
use crate::policy::LabelPolicy;
use crate::spec::volume::Refresh;

#[test]
fn each_bad_attribute_is_refused_with_its_cause() {
    let rows = [
        ("secerts", "db", r#"unknown attribute "secerts": did you mean "secrets"?"#),
        ("secretName", "db", r#"did you mean "secrets"?"#),
        ("defaultMode", "0644", r#"did you mean "mode"?"#),
        ("config-map", "a", r#"did you mean "configMaps"?"#),
        ("owners", "all", r#"owners: "all" is not one of direct, chain, none"#),
        ("owners", "", "is not one of direct"),
        ("refresh", "always", "is not one of onRestart, live, never"),
        ("topology", "rack", r#"the label "rack" is not allowed"#),
        ("topology", "example.com/rack?", "topology.extraLabels"),
        ("topology", "eviltopology.kubernetes.io/x", "is not allowed"),
        ("topology", "topology.kubernetes.io/../x", "is not a label key"),
        ("topology", "none, zone", "cannot be combined with"),
        ("secrets", "other/db", "own namespace"),
        ("secrets", "DB", "lower-case"),
        ("secrets", "..", "is not the name of a Secret"),
        ("secrets", "db??", "is not the name of a Secret"),
        ("secrets", "db?watch=1", "is not the name of a Secret"),
        ("secrets", "[db", "is not the name of a Secret"),
        ("secrets", "?", "is not the name of a Secret"),
        ("configMaps", "a%2f", "is not the name of a ConfigMap"),
        ("mode", "420", "0420 read as octal and 0644 read as decimal"),
        ("mode", "644", "0644 read as octal and 01204 (too large) read as decimal"),
        ("mode", "288", "no number read as octal and 0440 read as decimal"),
        ("mode", "04755", "04755 (too large) read as octal"),
        ("mode", "0o+7", "is not a mode"),
        ("mode", "rw-r--r--", "is not a mode"),
        ("mode", "0x1a4", "is not a mode"),
        ("uid", "-1", "uid: \"-1\" is not a number from 0 to 2147483647"),
        ("uid", "4294967295", "is not a number"),
        ("gid", "postgres", "gid: \"postgres\" is not a number"),
        ("matchAnnotation", "", "is not an annotation key"),
        ("matchAnnotation", "a=b", "is not an annotation key"),
    ];
    for (name, value, words) in rows {
        assert_cause(value, parse(&[(name, value)]), words);
    }
    assert_cause("twice", parse(&[("mode", "0644"), ("Mode", "0644")]), r#"given twice, as "Mode" and "mode""#);
}

#[test]
fn one_refusal_lists_every_cause_in_a_fixed_order() {
    let mut attributes = [("mode", "9"), ("x", ""), ("secrets", "A, B"), ("y", ""), ("files", "[{path: /a}]")];
    let refusal = parse(&attributes).unwrap_err();
    assert_eq!(refusal.causes().len(), 7, "{refusal}");
    assert_eq!(refusal.to_string(), refusal.causes().join("; "));
    attributes.reverse();
    assert_eq!(parse(&attributes).unwrap_err(), refusal);
}

#[test]
fn a_flood_of_causes_makes_a_bounded_message() {
    let names: String = (0..20_000).map(|n| format!("X{n},")).collect();
    let message = parse(&[("secrets", &names), (&"k".repeat(50_000), "")]).unwrap_err().to_string();
    assert!(message.len() < 8000 && message.ends_with(" more"), "{message}");
}

#[test]
fn every_form_of_a_list_means_the_same() {
    let clean = parse(&[("secrets", "a,b?")]).unwrap();
    let forms = [
        "a b?",
        " a ,, b? , ",
        "a\r\nb?\r\n",
        "\u{feff}a\tb?",
        "[a, b?]",
        "[ \"a\",\n\t'b?', ]\n",
        "[a,,\"\",b?]",
        "- a\n- b?\n",
        "---\n-\ta # the first, of two\n# - c\n-\n- \"b?\"",
        "b?, a?, a, b?, a?",
    ];
    for form in forms {
        assert_eq!(parse(&[("secrets", form)]).as_ref(), Ok(&clean), "{form:?}");
    }
    assert_ne!(parse(&[("secrets", "a,b")]).unwrap(), clean);
}

#[test]
fn names_and_keywords_match_in_any_case() {
    let clean = [("owners", "chain"), ("topology", "all zone"), ("configMaps", "a"), ("refresh", "live")];
    let typed = [("OWNERS", "Chain\n"), ("Topology", "ALL Zone"), ("configmaps", "a"), ("refresh", " LIVE")];
    assert_eq!(parse(&typed).unwrap(), parse(&clean).unwrap());
    assert_eq!(parse(&clean).unwrap().refresh, Refresh::Live);
}

#[test]
fn only_a_volume_that_names_nothing_gets_owners_and_topology() {
    let both = parse(&[("owners", "direct"), ("topology", "all")]).unwrap();
    assert_eq!(parse(&[]).unwrap(), both);
    assert_eq!(parse(&[("refresh", "onRestart"), ("csi.storage.k8s.io/later", "x")]).unwrap(), both);
    for (name, value) in
        [("owners", "none"), ("topology", "none"), ("secrets", ""), ("configMaps", "[]"), ("files", "")]
    {
        assert_eq!(parse(&[(name, value)]).unwrap().entries(), [], "{name}");
    }
}

#[test]
fn modes_are_octal() {
    for (text, mode) in [("0644", 0o644), ("0o400", 0o400), ("0", 0), ("00777", 0o777)] {
        assert_eq!(parse(&[("mode", text)]).unwrap().entries()[0].access.mode, mode);
    }
}

#[test]
fn limits_hold_at_their_exact_values() {
    let names = |count| (0..count).map(|n| format!("s{n} ")).collect::<String>();
    assert_eq!(parse(&[("secrets", &names(64))]).unwrap().objects().len(), 64);
    let one_more = [("secrets", &*names(64)), ("files", "- path: a\n  content: ${configMap:s0/k}")];
    assert_cause("objects", parse(&one_more), "--max-objects");

    let blank = " ".repeat(256 * 1024 - "secrets".len());
    assert!(parse(&[("secrets", &blank), ("csi.storage.k8s.io/pod.name", "p")]).is_ok());
    assert_cause("bytes", parse(&[("secrets", &(blank + " "))]), "--max-attribute-bytes");
}

#[test]
fn labels_match_by_whole_dns_labels() {
    let policy = LabelPolicy::new(&["example.com/rack", " corp.io/* ", "", "row"].map(String::from)).unwrap();
    let allowed = "topology.kubernetes.io/zone a.b.topology.kubernetes.io/x topology.k8s.io/x a.topology.k8s.io/x \
                   kubernetes.io/hostname example.com/rack corp.io/any row";
    let refused = "eviltopology.kubernetes.io/x eviltopology.k8s.io/x topology.kubernetes.io.evil.com/x \
                   .topology.k8s.io/x topology.kubernetes.io topology.kubernetes.io/ topology.kubernetes.io/a/b \
                   kubernetes.io/role example.com/rack2 a.corp.io/x evilcorp.io/x corp.io a/row";
    allowed.split(' ').for_each(|key| assert!(policy.allows(key), "{key}"));
    refused.split(' ').for_each(|key| assert!(!policy.allows(key), "{key}"));
    for pattern in ["*", "/*", "example.com/ra*", "*.example.com/*", "a b"] {
        assert!(LabelPolicy::new(&[pattern.into()]).unwrap_err().to_string().contains(pattern));
    }
}
