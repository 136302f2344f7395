//! Compares the driver's accounting of memory with the kernel's, especially for files that cost more than their
//! content.

use sanity_tests::*;

const MIB: u64 = 1 << 20;

/// 128 empty files, each as deep as a path may be, with no directory in common.
fn deep_files() -> String {
    Value::from_iter((0..128).map(|n| json!({"path": format!("{n}/{}f", "d/".repeat(30)), "content": ""}))).to_string()
}

#[test]
fn soak_deep_directories_are_refused_at_the_namespaces_limit() {
    let limit = count(24, 256) as u64 * MIB;
    let rig = Rig::start(&[&format!("--max-namespace-bytes={limit}")]);
    let (greedy, neighbour) = (Namespace::new("deep"), Namespace::with_objects("beside-deep", &["db"]));
    let (cgroup, files) = (MemoryCgroup::around(rig.pid()), deep_files());
    let pods = ["a", "b", "c"].map(|name| rig.pod(&greedy, name));

    let volumes = (0..count(12, 330)).map(|n| pods[n % 3].volume(&format!("v{n}"), &[("files", &files)]));
    let refusals: Vec<_> = volumes.filter_map(|volume| rig.try_publish(&volume).err()).collect();
    let kernel = cgroup.kernel_bytes();
    println!("{} volumes were refused, and the kernel holds {kernel} bytes", refusals.len());
    assert!((limit / 2..limit * 5 / 4).contains(&kernel), "the kernel holds {kernel} bytes, for a limit of {limit}");
    assert!(!refusals.is_empty());
    for status in refusals {
        let names_the_limit = status.message().contains("--max-namespace-bytes");
        assert!(status.code() == Code::ResourceExhausted && names_the_limit, "{status}");
    }
    assert_eq!(rig.mount(&neighbour, "pod", &[("secrets", "db")]).text("secrets/db/key"), "v1");
}

/// Mounts volumes with these attributes under `onRestart` and under `live`, and compares the driver's count of bytes
/// with the kernel's. A restarted driver, which can only examine the mounts, must arrive at the same count.
fn assert_held_bytes_match(ns: &Namespace, volumes: usize, attributes: &[(&str, &str)]) {
    for mode in ["onRestart", "live"] {
        let rig = Rig::start(&[]);
        let cgroup = MemoryCgroup::around(rig.pid());
        let pods = (0..volumes).map(|n| format!("{}-{n}", mode.to_lowercase()));
        let volumes: Vec<_> =
            pods.map(|pod| rig.mount(ns, &pod, &[attributes, &[("refresh", mode)]].concat())).collect();
        let held = || rig.metrics().count("held_bytes", &[("holder", "tmpfs")]);
        let first = held();
        // The kernel brings its figures up to date only every few seconds.
        let kernel = eventually(&format!("the kernel's figure is within 25% of {first} bytes under {mode}"), || {
            let kernel = cgroup.kernel_bytes();
            if first.abs_diff(kernel) <= kernel / 4 { Ok(kernel) } else { Err(kernel) }
        });
        println!("{mode}: held_bytes is {first}, and the kernel holds {kernel}");

        rig.restart();
        volumes.iter().for_each(|volume| rig.publish(volume));
        // The count rises with each volume, and could pass through the right figure on its way to a wrong one.
        eventually("every volume is taken back", || rig.inspect().iter().all(|volume| volume["state"] == "mounted"));
        eventually(&format!("a restarted driver counts about {first} bytes too"), || {
            let held = held();
            if held.abs_diff(first) <= first / 50 { Ok(()) } else { Err(held) }
        });
    }
}

#[test]
fn soak_held_bytes_match_the_kernel_for_many_empty_files() {
    let ns = Namespace::with_objects("empty-files", &["keys"]);
    let keys: Vec<_> = (0..2000).map(|n| format!("key-{n}")).collect();
    ns.put(CONFIG_MAP, "keys", &keys.iter().map(|key| (key.as_str(), "")).collect::<Vec<_>>());
    // A volume that has its pod's owners shares its directory with no other volume.
    assert_held_bytes_match(&ns, count(12, 100), &[("configMaps", "keys"), ("owners", "direct")]);
}

#[test]
fn held_bytes_match_the_kernel_for_volumes_that_share_a_directory() {
    let ns = Namespace::with_objects("one-directory", &["keys"]);
    let keys: Vec<_> = (0..2000).map(|n| format!("key-{n}")).collect();
    ns.put(CONFIG_MAP, "keys", &keys.iter().map(|key| (key.as_str(), key)).collect::<Vec<_>>());
    assert_held_bytes_match(&ns, 3, &[("configMaps", "keys")]);
}

#[test]
fn soak_held_bytes_match_the_kernel_for_deep_directories() {
    assert_held_bytes_match(&Namespace::new("directories"), count(3, 50), &[("files", &deep_files())]);
}

#[test]
fn soak_held_bytes_match_the_kernel_for_large_files() {
    let ns = Namespace::with_objects("large-files", &["bulk"]);
    ns.put(SECRET, "bulk", &[("key", "x".repeat(1_000_000))]);
    // Each file differs from every other, so that none is shared.
    let file = |n| json!({"path": format!("f{n}"), "content": format!("${{pod:name}} {n} ${{secret:bulk/key}}")});
    assert_held_bytes_match(&ns, count(3, 40), &[("files", &Value::from_iter((0..4).map(file)).to_string())]);
}

#[test]
fn many_small_volumes_count_for_what_they_cost_the_drivers_process() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("small", &["db"]));
    let add = |pods: std::ops::Range<usize>| {
        for pod in pods.map(|n| rig.pod(&ns, &format!("p{n}"))) {
            (0..5).for_each(|n| {
                rig.publish(
                    &pod.volume(&format!("v{n}"), &[("secrets", "db"), ("owners", "direct"), ("refresh", "live")]),
                )
            });
        }
        [rig.metrics().count("held_bytes", &[("holder", "cache")]), node::heap(rig.pid())]
    };
    // The first volumes also pay for threads and connections.
    let (before, after) = (add(0..10), add(10..60));
    let [counted, used] = [0, 1].map(|n| after[n] - before[n]);
    println!("250 volumes count as {counted} bytes, and take {used}");
    assert!(counted >= used * 3 / 4, "{counted} bytes are counted, and {used} are used");
}
