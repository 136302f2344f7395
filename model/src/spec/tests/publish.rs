use std::collections::HashMap;
use std::path::Path;

use secrecy::ExposeSecret;

use super::assert_cause;
use crate::call::{Call, Publish, Target};
use crate::policy::Policy;
use crate::spec::attributes::KUBELET_PREFIX;
use crate::syntax::Refusal;

const TARGET: &str = "/k/pods/u-1/volumes/kubernetes.io~csi/v/mount";
const TOKENS: &str = "serviceAccount.tokens";
const TOKEN: &str = r#"{"":{"token":"hunter2","expirationTimestamp":"2030-01-01T00:00:00Z"}}"#;

struct Request {
    context: HashMap<String, String>,
    secrets: HashMap<String, String>,
    read_only: bool,
    group: &'static str,
}

fn key(name: &str) -> String {
    format!("{KUBELET_PREFIX}{name}")
}

impl Request {
    fn set(&mut self, name: &str, value: &str) {
        self.context.insert(key(name), value.into());
    }
}

/// Parses a typical publish call from kubelet, after applying `change` to it.
fn publish(change: impl FnOnce(&mut Request)) -> Result<Publish, Refusal> {
    let context = [
        ("ephemeral", "true"),
        ("pod.name", "web.0"),
        ("pod.namespace", "shop"),
        ("pod.uid", "u-1"),
        ("serviceAccount.name", "web"),
        (TOKENS, TOKEN),
    ];
    let context = context.map(|(name, value)| (key(name), value.to_owned())).into();
    let mut request = Request { context, secrets: HashMap::new(), read_only: true, group: "" };
    change(&mut request);
    let Request { context, secrets, read_only, group } = &request;
    let call = Call { context, secrets, read_only: *read_only, mount_group: group };
    Publish::parse(&call, &Target::parse(Path::new("/k"), TARGET).unwrap(), &Policy::default())
}

#[test]
fn kubelets_call_gives_the_pod_its_group_and_a_hidden_token() {
    let parsed = publish(|request| request.group = "2000").unwrap();
    let pod = &parsed.pod;
    assert_eq!([&pod.namespace, &pod.name, &pod.uid, &pod.service_account], ["shop", "web.0", "u-1", "web"]);
    assert_eq!(parsed.fs_group, Some(2000));
    assert!(!format!("{parsed:?}").contains("hunter2"));
    let token = parsed.token.unwrap();
    assert_eq!((token.value.expose_secret(), token.expires.as_second()), ("hunter2", 1_893_456_000));
}

#[test]
fn the_token_is_the_api_servers_from_either_place() {
    let moved = publish(|request| request.secrets.extend(request.context.remove_entry(&key(TOKENS))));
    assert_eq!(moved.unwrap().token.unwrap().value.expose_secret(), "hunter2");
    assert!(publish(|request| drop(request.context.remove(&key(TOKENS)))).unwrap().token.is_none());
    assert!(publish(|request| request.set(TOKENS, &TOKEN.replace("\"\"", "\"vault\""))).unwrap().token.is_none());
}

#[test]
fn each_bad_call_is_refused_without_its_token() {
    type Change = fn(&mut Request);
    let rows: [(Change, &str); 14] = [
        (|r| r.read_only = false, "readOnly: true"),
        (|r| r.set("ephemeral", "false"), "persistent"),
        (|r| drop(r.context.remove(&key("ephemeral"))), "persistent"),
        (|r| drop(r.context.remove(&key("pod.name"))), "podInfoOnMount"),
        (|r| r.set("pod.namespace", "a/../kube-system"), "pod.namespace"),
        (|r| r.set("pod.name", "a?b"), "pod.name"),
        (|r| r.set("serviceAccount.name", ""), "serviceAccount.name"),
        (|r| r.set("pod.uid", "u-2"), "the target path belongs to pod u-1"),
        (|r| drop(r.secrets.insert("hunter2".into(), "hunter2".into())), "nodePublishSecretRef is not supported"),
        (|r| drop(r.secrets.insert(key(TOKENS), TOKEN.into())), "neither is used"),
        (|r| r.set(TOKENS, r#"{"":"hunter2"}"#), "not a set of tokens"),
        (|r| r.set(TOKENS, &TOKEN.replace("hunter2", r"hunter2\r\nx: y")), "not a set of tokens"),
        (|r| drop(r.context.insert(key(TOKENS).to_uppercase(), TOKEN.into())), "unknown attribute"),
        (|r| r.group = "staff", "fsGroup"),
    ];
    for (change, words) in rows {
        assert_cause(words, publish(change), words);
        assert!(!format!("{:?}", publish(change)).contains("hunter2"), "{words}");
    }
    let all = publish(|request| [0, 1, 4, 8, 12, 13].into_iter().for_each(|row| rows[row].0(request)));
    assert_eq!(all.unwrap_err().causes().len(), 6);
}

#[test]
fn a_target_has_one_shape_and_one_spelling() {
    for directory in ["/k", "/k/", "//k/."] {
        let target = Target::parse(Path::new(directory), TARGET).unwrap();
        assert_eq!((target.path(), target.pod_uid(), target.volume()), (Path::new(TARGET), "u-1", "v"));
        assert_eq!(target.subpaths_dir(), Path::new("/k/pods/u-1/volume-subpaths/v"));
    }
    let edits = [
        (TARGET, ""),
        ("/k/", "k/"),
        ("/k/", "/kk/"),
        ("/k/", "/k//"),
        ("pods/", "pods"),
        ("u-1", ".."),
        ("u-1", ""),
        ("/v/", "/../"),
        ("/v/", "/./"),
        ("/v/", "/v\0/"),
        ("~csi", "~secret"),
        ("/mount", ""),
        ("mount", "mount/"),
        ("mount", "mount/../../w/mount"),
    ];
    for (from, to) in edits {
        let path = TARGET.replace(from, to);
        assert_cause(&path, Target::parse(Path::new("/k"), &path), "--kubelet-dir");
    }
}
