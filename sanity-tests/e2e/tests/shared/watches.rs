//! Watches that lag, expire or break, and an API server that goes away. A relay in front of the real API server causes
//! these faults.

use sanity_tests::*;

fn watched(prefix: &str, objects: &[&str]) -> (Relay, Rig, Namespace, RigCells) {
    let ((relay, rig), ns) = (Relay::with_rig(&[]), Namespace::with_objects(prefix, objects));
    let cells = rig.mount_cells(&rig.pod(&ns, "first"), &objects.join(","));
    eventually_eq("the watches are open", [objects.len(); 2], || KINDS.map(|kind| ns.open_watches(kind)));
    (relay, rig, ns, cells)
}

/// kubernetes#129645
#[test]
fn a_new_pod_is_fresh_while_the_watch_is_stalled() {
    let (relay, rig, ns, first) = watched("stalled", &["db"]);
    relay.deliver_up_to(0);
    for value in ["v2", "v3"] {
        ns.put_both("db", value);
        assert_eq!(rig.mount_cells(&rig.pod(&ns, value), "db").values("db"), [value; 6]);
    }
    ns.delete_both("db");
    assert_eq!(rig.mount_cells(&rig.pod(&ns, "deleted"), "db?").values("db"), ["absent"; 6]);

    ns.put_both("db", "v4");
    relay.deliver_up_to(u64::MAX);
    first.wait_for("db", "v4");
}

#[test]
fn a_late_watch_event_takes_no_volume_back() {
    let (relay, rig, ns, _first) = watched("late", &["db", "tick"]);
    relay.deliver_up_to(0);
    ns.put_both("db", "v2");
    let before_v3 = ns.put_both("tick", "v2");
    ns.put_both("db", "v3");
    ns.put_both("tick", "v3");
    let second = rig.mount_cells(&rig.pod(&ns, "second"), "db, tick");
    ns.put_both("tick", "v4");

    // The event for tick's v2 follows the one for db's v2, and prompts a read that finds tick's v4.
    meanwhile(
        || assert_eq!(second.values("db"), ["v3"; 6]),
        || {
            relay.deliver_up_to(before_v3);
            second.wait_for("tick", "v4");
        },
    );
    assert_eq!(second.values("db"), ["v3"; 6]);
}

#[test]
fn an_expired_watch_is_replaced_and_misses_nothing() {
    let (relay, _rig, ns, cells) = watched("expired", &["db"]);
    relay.deliver_up_to(0);
    let missed = ns.put_both("db", "v2");
    relay.compact(missed);
    cells.wait_for("db", "v2");

    relay.deliver_up_to(u64::MAX);
    ns.put_both("db", "v3");
    cells.wait_for("db", "v3");
    eventually_eq("one watch each is open", [1, 1], || KINDS.map(|kind| ns.open_watches(kind)));
    assert!(KINDS.iter().all(|kind| ns.watches(*kind).len() > 1), "no watch had expired");
}

#[test]
fn an_immutable_object_that_is_made_again_is_a_new_version() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("immutable", &["db"]));
    let make_again = |value| {
        ns.delete_both("db");
        for mut object in KINDS.map(|kind| kind.object("db", &[("key", value)])) {
            object["immutable"] = true.into();
            ns.create(&object);
        }
    };
    make_again("v2");
    let cells = rig.mount_cells(&rig.pod(&ns, "pod"), "db");
    make_again("v3");
    cells.wait_for("db", "v3");
}

#[test]
fn without_the_api_server_mounted_volumes_are_served_and_new_ones_wait() {
    let (relay, rig, ns, cells) = watched("outage", &["db"]);
    let (new, leaving) = (rig.pod(&ns, "new").cells("db", &[]), rig.mount_cells(&rig.pod(&ns, "leaving"), "db"));
    relay.cut(true);
    ns.put_both("db", "v2");
    cells.publish(&rig);
    rig.restart();
    cells.publish(&rig);
    leaving.unpublish(&rig);
    assert_eq!(cells.container(&rig).values("db"), ["v1"; 6]);

    std::thread::scope(|scope| {
        scope.spawn(|| new.publish(&rig));
        rig.wait_until_blocked(4 + 6, "api");
        assert_eq!(new.values("db"), ["absent"; 6]);
        relay.cut(false);
    });
    assert_eq!(new.values("db"), ["v2"; 6]);
    cells.wait_for("db", "v2");
}

/// A busy test machine cannot make a hundred writes a second, so the relay plays back the events of earlier writes.
#[test]
fn a_hundred_events_a_second_cost_about_ten_reads_a_second() {
    let (relay, rig, ns, cells) = watched("replayed", &["db"]);
    relay.deliver_up_to(0);
    let versions: Vec<_> = (2..=150).map(|version| ns.put_both("db", &format!("v{version}"))).collect();
    let reads = || rig.metrics().count("api_requests_total", &[("verb", "get"), ("resource", "secrets")]);
    let (start, before) = (std::time::Instant::now(), reads());
    for version in versions {
        relay.deliver_up_to(version);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    cells.wait_for("db", "v150");
    let (reads, took) = (reads() - before, start.elapsed());
    // A slow machine only loosens this bound.
    assert!(reads >= 1 && reads as f64 <= 12.0 * took.as_secs_f64() + 4.0, "{reads} reads in {took:?}");
}
