//! Under a memory limit, a pod either gets all of its volumes or holds none of them while it waits.

use nix::mount::{MntFlags, umount2};
use sanity_tests::*;

const VOLUMES: usize = 4;

/// A rig whose namespace limit has room for three and a half of the pods that [`pod`] creates.
fn rig() -> Rig {
    Rig::start(&["--max-namespace-bytes=6200000"])
}

/// Creates a pod, and returns it with its volumes. Each volume has its own ConfigMap of 200 KB.
fn pod(rig: &Rig, ns: &Namespace, name: &str) -> (RigPod, Vec<Volume>) {
    let names = Vec::from_iter((0..VOLUMES).map(|index| format!("{name}-{index}")));
    let account = format!("account-{name}");
    ns.account(&account);
    ns.allow(&account, CONFIG_MAP, &Vec::from_iter(names.iter().map(String::as_str)));
    let spec = names.iter().fold(PodSpec::new(name).account(&account), |spec, name| {
        ns.put(CONFIG_MAP, name, &[("key", name.repeat(200_000 / name.len()))]);
        spec.volume(name, &[("configMaps", name)])
    });
    let pod = rig.pod_from(ns, spec);
    let volumes = names.iter().map(|name| pod.own_volume(name)).collect();
    (pod, volumes)
}

/// Publishes every volume at once, as kubelet does. Returns the number of mounted volumes of each pod.
fn publish(rig: &Rig, pods: &[&(RigPod, Vec<Volume>)]) -> Vec<usize> {
    in_parallel(pods, |(_, volumes)| {
        let answers = in_parallel(volumes, |volume| rig.try_publish(volume));
        answers.iter().filter_map(|it| it.as_ref().err()).for_each(|it| assert_eq!(it.code(), Code::ResourceExhausted));
        answers.iter().flatten().count()
    })
}

#[test]
fn of_pods_that_arrive_together_as_many_start_as_fit() {
    let (rig, ns) = (rig(), Namespace::new("together"));
    let pods = ["a", "b", "c", "d", "e", "f"].map(|name| pod(&rig, &ns, name));
    let mut mounted = publish(&rig, &pods.each_ref());
    mounted.sort_unstable();
    assert_eq!(mounted, [0, 0, 0, VOLUMES, VOLUMES, VOLUMES]);
}

#[test]
fn what_ran_before_a_reboot_runs_after_it_even_if_a_waiting_pod_asks_first() {
    let (rig, ns) = (rig(), Namespace::new("reboot"));
    let [a, b, c, waiting] = &["a", "b", "c", "waiting"].map(|name| pod(&rig, &ns, name));
    assert_eq!(publish(&rig, &[a, b, c]), [VOLUMES; 3]);
    assert_eq!(publish(&rig, &[waiting]), [0]);
    for (pod, _) in [a, b, c] {
        let status = json!({"name": "main", "containerID": "containerd://1", "image": "a", "imageID": "", "ready": false, "restartCount": 0});
        api::patch(&format!("{}/status", pod.path()), &json!({"status": {"containerStatuses": [status]}}));
    }
    rig.kill();
    let mounts = rig.mounts();
    rig.on_host(|| mounts.iter().for_each(|mount| umount2(&mount.point, MntFlags::MNT_DETACH).unwrap()));
    rig.serve();

    std::thread::scope(|scope| {
        let first = scope.spawn(|| publish(&rig, &[waiting]));
        eventually("the waiting pod has asked", || rig.inspect().len() == VOLUMES);
        assert_eq!(publish(&rig, &[a, b, c]), [VOLUMES; 3]);
        assert_eq!(first.join().unwrap(), [0]);
    });
}
