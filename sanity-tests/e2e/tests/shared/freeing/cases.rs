//! Test cases in which a namespace's pods fill more than half of its memory limit. The upgrade test runs them too, so
//! each case takes the path of the driver binary that first mounts the volumes.

use std::path::Path;

use sanity_tests::*;

/// The sizes and the limit are divided by this.
fn scale() -> usize {
    count(16, 1)
}

/// The bytes that ten volumes from [`bulk`] hold, plus a tenth.
fn one_set() -> u64 {
    (165_000_000 / scale()) as u64
}

fn start(binary: &Path, prefix: &str) -> (Rig, Namespace) {
    let rig = Rig::new(&[&format!("--max-namespace-bytes={}", (256 << 20) / scale())]);
    rig.serve_from(binary);
    let ns = Namespace::with_objects(prefix, &["db"]);
    rotate(&ns, "a");
    (rig, ns)
}

fn rotate(ns: &Namespace, letter: &str) {
    ns.put(SECRET, "db", &[("key", letter.repeat(1_000_000 / scale()))]);
}

/// A volume of fifteen files. Each file holds the Secret, and no other volume can share it.
fn bulk(pod: &RigPod, volume: &str) -> Volume {
    let content = |n| format!("${{secret:db/key}} ${{pod:name}} {volume} {n}");
    let files = Value::from_iter((0..15).map(|n| json!({"path": format!("f{n}"), "content": content(n)})));
    pod.volume(volume, &[("files", &files.to_string())])
}

fn letter(files: &Files) -> char {
    files.bytes("f0")[0].into()
}

/// The bytes of the whole tmpfs that the files are in, by the kernel's count.
fn pages(files: &Files) -> u64 {
    let stats = nix::sys::statvfs::statvfs(&files.path("")).unwrap();
    (stats.blocks() - stats.blocks_free()) * stats.fragment_size()
}

#[track_caller]
fn wait_until_held_is_below(rig: &Rig, bytes: u64) {
    eventually(&format!("less than {bytes} bytes are held"), || {
        let held = rig.metrics().count("held_bytes", &[("holder", "tmpfs")]);
        if held < bytes { Ok(()) } else { Err(held) }
    });
}

pub fn replace_a_big_pod_beside_a_tiny_one(first_binary: &Path) {
    let (rig, ns) = start(first_binary, "big-pod");
    let start_big_pod = || {
        let pod = rig.pod(&ns, "big");
        let volumes: Vec<_> = (0..10).map(|n| bulk(&pod, &format!("v{n}"))).collect();
        volumes.iter().for_each(|volume| rig.publish(volume));
        (pod, volumes)
    };
    let tiny = rig.mount(&ns, "tiny", &[("secrets", "db")]);
    let (big, volumes) = start_big_pod();
    let (container, value) = (rig.container(&tiny), tiny.text("secrets/db/key"));

    rig.restart();
    // Kubelet may or may not have published a volume to the new driver by the time its pod goes.
    volumes[..5].iter().chain([&tiny]).for_each(|volume| rig.publish(volume));
    big.delete();
    volumes.iter().for_each(|volume| rig.unpublish(volume));
    eventually("the tiny pod's tmpfs has nothing of the big pod", || pages(&container) < one_set() / 20);
    wait_until_held_is_below(&rig, one_set() / 20);

    big.wait_until_gone();
    assert!(start_big_pod().1.iter().all(|volume| letter(volume) == 'a'));
    assert!(container.text("secrets/db/key") == value, "the tiny pod's file has changed");
}

/// Rotates the Secret of ten large volumes, whose old and new files do not all fit under the limit together.
pub fn rotate_ten_big_pods(first_binary: &Path, restart_the_driver: bool) {
    let (rig, ns) = start(first_binary, "ten-pods");
    let volumes: Vec<_> = (0..10).map(|n| bulk(&rig.pod(&ns, &format!("p{n}")), "v")).collect();
    volumes.iter().for_each(|volume| rig.publish(volume));
    let mut containers: Vec<_> = volumes.iter().map(|volume| rig.container(volume)).collect();
    if restart_the_driver {
        rig.restart();
        volumes.iter().for_each(|volume| rig.publish(volume));
    }
    let letters = || volumes.iter().map(|volume| letter(volume)).collect::<String>();

    rotate(&ns, "b");
    eventually("each volume has the new value or is blocked", || {
        rig.metrics().count("blocked_volumes", &[("reason", "limit")]) as usize == letters().matches('a').count()
    });
    assert!(containers.iter().all(|container| letter(container) == 'a'));
    let mut restart_containers = || {
        for (container, volume) in containers.iter_mut().zip(&volumes) {
            *container = rig.container(volume);
        }
        containers.iter().map(letter).collect::<String>()
    };
    println!("after the first restart the containers have {}", restart_containers());
    eventually_eq("every volume has the new value", "b".repeat(10), letters);
    // A container that restarted while its volume was still blocked came back on the old value.
    assert_eq!(restart_containers(), "b".repeat(10));
    wait_until_held_is_below(&rig, one_set());
    rig.wait_until_blocked(0, "limit");
}
