//! `refresh: live` under the watchers and readers that were written for kubelet's volumes.

use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, InotifyEvent};
use sanity_tests::*;

test_each_kind!(
    a_directory_watcher_sees_one_rename_per_rotation,
    a_file_watcher_sees_every_rotation_although_another_pod_is_blocked,
    soak_a_non_root_reader_never_fails,
);

/// The `..<time>` directories of a live volume.
pub fn generations(volume: &Files) -> Vec<String> {
    volume
        .list("")
        .into_iter()
        .filter(|name| name.starts_with("..") && !["..data", "..meta"].contains(&&**name))
        .collect()
}

pub fn inotify() -> Inotify {
    Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap()
}

pub fn drain(inotify: &Inotify) -> Vec<InotifyEvent> {
    std::iter::from_fn(|| inotify.read_events().ok()).flatten().collect()
}

fn live_pod(kind: Kind, name: &str) -> PodSpec {
    PodSpec::new(name).volume("v", &[(kind.attribute, "db"), ("refresh", "live"), ("mode", "0440")])
}

/// spring-boot#44807
fn a_directory_watcher_sees_one_rename_per_rotation(kind: Kind) {
    let ns = Namespace::with_objects("renames", &["db"]);
    let volume = ns.run(&live_pod(kind, "pod")).main().dir("v");
    let link = |name| std::fs::read_link(volume.path(name)).unwrap().to_string_lossy().into_owned();
    assert_eq!(link(kind.attribute), format!("..data/{}", kind.attribute));
    assert_eq!(generations(&volume), [link("..data")]);

    let watcher = inotify();
    watcher.add_watch(&volume.path(""), Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVE).unwrap();
    for value in ["v2", "v3", "v4"] {
        ns.put(kind, "db", &[("key", value)]);
        volume.wait_for(&kind.path("db", "key"), value);
    }
    eventually_eq("the replaced generations are deleted", [link("..data")], || generations(&volume));

    let events = drain(&watcher);
    let on = |name: &str| -> Vec<_> {
        events.iter().filter(|event| event.name.as_deref() == Some(name.as_ref())).map(|event| event.mask).collect()
    };
    assert_eq!(on("..data"), [Flags::IN_MOVED_TO; 3]);
    assert_eq!(on(kind.attribute), []);
    assert_eq!(on("..meta"), []);
}

/// Kubernetes' certificate reloader renews its watch only when the file is deleted.
fn a_file_watcher_sees_every_rotation_although_another_pod_is_blocked(kind: Kind) {
    let ns = Namespace::with_objects("reloader", &["db"]);
    ns.account("blocked");
    ns.allow("blocked", kind, &["db"]);
    let (pod, blocked) = (ns.start(&live_pod(kind, "pod")), ns.run(&live_pod(kind, "blocked").account("blocked")));
    ns.revoke("blocked", kind, "db");
    let (volume, file, watcher) = (pod.main().dir("v"), kind.path("db", "key"), inotify());

    for value in ["v2", "v3", "v4"] {
        watcher.add_watch(&volume.path(&file), Flags::IN_DELETE_SELF).unwrap();
        ns.put(kind, "db", &[("key", value)]);
        eventually("the file is deleted", || drain(&watcher).iter().any(|event| event.mask == Flags::IN_DELETE_SELF));
        assert_eq!(volume.text(&file), value);
    }
    assert_eq!(blocked.main().dir("v").text(&file), "v1");
}

/// kubernetes#92851 and #114461
fn soak_a_non_root_reader_never_fails(kind: Kind) {
    let ns = Namespace::with_objects("reader", &["db"]);
    let value = |version: usize| format!("begin-{version}-{}-end\n", "x".repeat(200));
    ns.put(kind, "db", &[("key", value(0))]);
    let file = kind.path("db", "key");
    let script = format!(
        r#"until [ -e /tmp/stop ]; do
             line=; read -r line </v/{file} || true
             case $line in begin-*-end) ;; *) echo "bad: $line" >>/tmp/seen ;; esac
             [ "$line" = "${{last:-}}" ] || echo "$line" >>/tmp/seen
             last=$line
           done"#
    );
    let user = json!({"securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}});
    let container = ns.run(&live_pod(kind, "pod").script(&script).with_spec(user)).main();

    let mut expected = String::new();
    // After its first 30 changes, a `live` volume takes one change a second.
    for version in 0..=count(10, 300) {
        ns.put(kind, "db", &[("key", value(version))]);
        expected += &value(version);
        container.wait_for("/tmp/seen", &expected);
    }
    std::fs::write(container.path("/tmp/stop"), "").unwrap();
}
