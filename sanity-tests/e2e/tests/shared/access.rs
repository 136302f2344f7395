//! How volumes follow changes of a pod's permissions and tokens. The driver retries some reads only once a minute, so
//! these tests mostly wait.

use sanity_tests::*;

#[test]
fn a_revoked_pod_never_gets_a_later_version_until_its_role_is_back() {
    let ns = Namespace::with_objects("revoked", &["db"]);
    ns.account("other");
    ns.allow_both("other", &["db"]);
    // Start this pod first, so that the shared watch is opened with its token.
    let revoked = ns.run(&PodSpec::new("revoked").cells("db", &[]));
    let other = ns.run(&PodSpec::new("other").account("other").cells("db", &[]));

    KINDS.into_iter().for_each(|kind| ns.revoke(ACCOUNT, kind, "db"));
    for value in ["v2", "v3"] {
        ns.put_both("db", value);
        other.targets().wait_for("db", value);
        assert_eq!(revoked.targets().values("db"), ["v1"; 6]);
    }
    revoked.wait_until_blocked(4, "forbidden");
    revoked.wait_for_event("RefreshBlocked", &["forbidden", "kubectl create role", "db"]);
    assert_eq!(revoked.restart().cells().values("db"), ["v1"; 6]);
    assert_eq!(other.restart().cells().values("db"), by_mode("v3", "v3", "v1"));

    ns.allow_both(ACCOUNT, &["db"]);
    revoked.targets().wait_for("db", "v3");
    revoked.wait_for_event("VolumeRecovered", &[]);
    assert_eq!(revoked.restart().cells().values("db"), by_mode("v3", "v3", "v1"));
}

/// csi-driver-shared-resource#431
#[test]
fn a_pod_without_permission_is_refused_although_the_cache_is_warm() {
    let ns = Namespace::with_objects("warm", &["db"]);
    ns.account("stranger");
    ns.run(&PodSpec::new("allowed").cells("db", &[]));

    // An optional object needs the permission too.
    let spec = PodSpec::new("refused").account("stranger").cells("db", &[]).volume("optional", &[("secrets", "db?")]);
    let refused = ns.start(&spec);
    refused.wait_until_blocked(7, "forbidden");
    assert_eq!(refused.mounts(), []);
    assert!(!refused.has_started());

    // The commands in the Events are enough to grant the permission.
    for kind in KINDS {
        let message = refused.wait_for_event("VolumeWaiting", &["forbidden", "kubectl create role", kind.resource]);
        assert!(!message.contains("does not exist"), "{message}");
        node::run(&["sh", "-c", &message[message.find("kubectl").unwrap()..]]);
    }
    assert_eq!(refused.main().cells().values("db"), ["v1"; 6]);
}

#[test]
fn the_drivers_own_account_can_read_no_object() {
    let ns = Namespace::new("own-account");
    let account = api::text(&driver::daemon_set()["spec"]["template"]["spec"]["serviceAccountName"]);
    assert!(api::can(driver::NAMESPACE, &account, &json!({"verb": "watch", "resource": "pods"})));
    for (kind, verb) in KINDS.into_iter().flat_map(|kind| ["get", "list", "watch"].map(|verb| (kind, verb))) {
        for namespace in ["", driver::NAMESPACE, "kube-system", &ns.name] {
            let action = json!({"verb": verb, "resource": kind.resource, "namespace": namespace});
            assert!(!api::can(driver::NAMESPACE, &account, &action), "{action}");
        }
    }
    let mint = json!({"verb": "create", "resource": "serviceaccounts", "subresource": "token", "namespace": ns.name});
    assert!(!api::can(driver::NAMESPACE, &account, &mint));
}

fn get_only(prefix: &str) -> Namespace {
    let ns = Namespace::new(prefix);
    ns.put_both("db", "v1");
    KINDS.into_iter().for_each(|kind| ns.allow_verbs(ACCOUNT, kind, &["db"], &["get"]));
    ns
}

/// With no watch the cache is certain to be stale, which makes this a test of freshness too.
#[test]
fn with_get_alone_a_new_pod_is_fresh_and_an_old_one_follows_by_polling() {
    let ns = get_only("get-only");
    let old = ns.run(&PodSpec::new("old").cells("db", &[]));
    assert_eq!(old.main().cells().values("db"), ["v1"; 6]);

    ns.put_both("db", "v2");
    let new = ns.run(&PodSpec::new("new").cells("db", &[]));
    assert_eq!(new.main().cells().values("db"), ["v2"; 6]);

    ns.put_both("db", "v3");
    old.targets().wait_for("db", "v3");
    new.targets().wait_for("db", "v3");
    assert_eq!(KINDS.map(|kind| ns.watches(kind).len()), [0, 0]);
    assert_eq!(old.driver_events(), [] as [Value; 0]);
}

/// secrets-store-csi-driver#1754
#[test]
fn a_hundred_idle_pods_cost_one_watch_and_no_read_or_swap() {
    let (rig, ns, polled) = (Rig::start(&[]), Namespace::with_objects("idle", &["db"]), get_only("idle-clock"));
    let both = [("secrets", "db"), ("configMaps", "db")];
    let pods: Vec<_> = (0..100).map(|index| rig.pod(&ns, &format!("p{index}"))).collect();
    let mut volumes: Vec<_> = pods.iter().map(|pod| pod.volume("v", &both)).collect();
    volumes.iter().for_each(|volume| rig.publish(volume));
    let clock = rig.mount(&polled, "clock", &both);
    eventually_eq("the watches are open", [1, 1], || KINDS.map(|kind| ns.open_watches(kind)));
    let own_mounts = || rig.mounts().into_iter().filter(|mount| !mount.point.starts_with(&clock.request.target_path));
    let (mounts, requests) = (own_mounts().collect::<Vec<_>>(), ns.requests().len());

    // Republish every volume as kubelet would, some with a renewed token. Then wait until the driver has polled once.
    volumes.iter_mut().zip(&pods).step_by(10).for_each(|(volume, pod)| volume.set_token(&pod.new_token()));
    volumes.iter().for_each(|volume| rig.publish(volume));
    polled.put_both("db", "v2");
    KINDS.into_iter().for_each(|kind| clock.wait_for(&kind.path("db", "key"), "v2"));

    assert_eq!(ns.requests().len(), requests, "{:#?}", &ns.requests()[requests..]);
    assert_eq!(KINDS.map(|kind| ns.watches(kind).len()), [1, 1]);
    assert_eq!(own_mounts().collect::<Vec<_>>(), mounts);
}

#[test]
fn a_renewed_token_takes_over_from_one_that_has_ended() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("renewal", &["db"]));
    // A token cannot expire in under ten minutes. So use a token that is bound to another pod, and delete that pod.
    let (pod, lender) = (rig.pod(&ns, "pod"), rig.pod(&ns, "lender"));
    let mut cells = pod.cells("db", &[]);
    cells.volumes.iter_mut().for_each(|volume| volume.set_token(&lender.token));
    cells.publish(&rig);
    lender.delete();
    eventually("the first token has ended", || !api::accepts(&lender.token));

    ns.put_both("db", "v2");
    rig.wait_until_blocked(4, "api");
    assert_eq!(cells.values("db"), ["v1"; 6]);

    // A 401 rejects the token and not the account, so the driver can use the token of another pod of that account.
    let sibling = rig.pod(&ns, "sibling");
    let siblings_cells = rig.mount_cells(&sibling, "db");
    cells.wait_for("db", "v2");

    let renewed = pod.new_token();
    cells.volumes.iter_mut().for_each(|volume| volume.set_token(&renewed));
    cells.publish(&rig);
    sibling.delete();
    siblings_cells.unpublish(&rig);
    eventually("the sibling's token has ended", || !api::accepts(&sibling.token));
    ns.put_both("db", "v3");
    cells.wait_for("db", "v3");
}

#[test]
fn the_watch_moves_when_its_pod_goes_or_its_role_is_withdrawn() {
    let (rig, ns) = (Rig::start(&[]), Namespace::new("moving"));
    ns.put_both("db", "v1");
    let watchers = || {
        let open = KINDS.into_iter().flat_map(|kind| ns.watches(kind)).filter(|watch| watch.open);
        open.map(|watch| watch.user.rsplit(':').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let join = |account: &str| {
        ns.account(account);
        ns.allow_both(account, &["db"]);
        let pod = rig.pod_from(&ns, PodSpec::new(account).account(account));
        (rig.mount_cells(&pod, "db"), pod)
    };
    let (first, first_pod) = join("first");
    eventually_eq("the first account watches", ["first"; 2], watchers);

    let (second, _) = join("second");
    first_pod.delete();
    first.unpublish(&rig);
    eventually_eq("the second account watches", ["second"; 2], watchers);
    ns.put_both("db", "v2");
    second.wait_for("db", "v2");

    let (third, _) = join("third");
    KINDS.into_iter().for_each(|kind| ns.revoke("second", kind, "db"));
    ns.put_both("db", "v3");
    eventually_eq("the third account watches", ["third"; 2], watchers);
    ns.put_both("db", "v4");
    third.wait_for("db", "v4");
    assert_eq!(second.values("db"), by_mode("v2", "v2", "v1"));
}
