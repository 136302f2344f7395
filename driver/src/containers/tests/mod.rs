//! Tests the process scan and the choice of a main process against a fake `/proc`. These tests send no signals.

pub(crate) mod proc;

use jiff::{SignedDuration, Timestamp};

use self::proc::{Fake, Proc, UPTIME, bind, id};
use super::scan::{Name, ScanError};
use super::signal::Addressee;

fn main_of_web() -> Name {
    Name { pod_uid: "web".into(), container: "main".into() }
}

/// The roots of the mounts of each instance of the container.
fn roots(proc: &Proc, id: Option<&str>) -> Vec<String> {
    let (scan, name) = (proc.processes().scan().unwrap(), main_of_web());
    scan.instances(&name, id).flat_map(|it| &it.mounts).map(|mount| mount.root.display().to_string()).collect()
}

/// Returns the PID that would be signalled, for a container that started 1000 s after boot.
fn addressed(proc: &Proc) -> Option<i32> {
    let started_at = Timestamp::now() - SignedDuration::from_secs((UPTIME - 1000).cast_signed());
    let to = Addressee { name: main_of_web(), id: id(10), started_at, device: rustix::fs::makedev(0, 50) };
    let processes = proc.processes();
    processes.main_process(&processes.scan().unwrap(), &to).unwrap().map(|(process, _)| process.pid)
}

#[test]
fn every_runtimes_cgroup_names_the_container_and_a_monitors_does_not() {
    for (name, is_the_container) in [
        ("ID", true),
        ("cri-containerd-ID.scope", true),
        ("kubepods-pod1.slice:cri-containerd:ID", true),
        ("crio-ID.scope/container", true),
        ("docker-ID.scope", true),
        ("crio-conmon-ID.scope", false),
        ("kata_ID", false),
        ("0ID", false),
    ] {
        let proc = Proc::new();
        let cgroup = format!("/../kubepods/{}", name.replace("ID", &id(10)));
        proc.start(&Fake { cgroup, ..proc.container(10, "web", "main").with(&bind(50, "/", "/v")) });
        assert_eq!(addressed(&proc), is_the_container.then_some(10), "{name}");
    }
}

#[test]
fn a_container_is_found_though_the_status_still_names_its_dead_predecessor() {
    let proc = Proc::new();
    proc.start(&proc.container(11, "web", "main").with(&bind(50, "/3/a\\040key//deleted", "/v")));
    proc.start(&proc.container(12, "web", "other").with(&bind(50, "/4", "/v")));
    assert_eq!(roots(&proc, Some(&id(10))), ["/3/a key"]);
    assert_eq!(addressed(&proc), None, "a signal waits for the status");
}

#[test]
fn a_pod_cannot_take_the_name_of_another_pods_container() {
    let proc = Proc::new();
    let real = format!("{}/web/containers/main/1a2b", proc.pods_dir());
    let from_own_volume = format!("{}/evil/volumes/kubernetes.io~empty-dir/e{real}", proc.pods_dir());
    for (device, root) in [("8:2", &real), ("8:1", &from_own_volume)] {
        let mounts = format!("3 2 {device} {root} /x rw - ext4 /dev/sda rw\n{}", bind(50, "/1", "/v"));
        proc.start(&Fake { mounts, ..proc.container(11, "evil", "main") });
        assert_eq!(roots(&proc, None), [""; 0]);
    }
}

#[test]
fn a_process_that_has_changed_its_root_does_not_hide_its_container() {
    let proc = Proc::new();
    let main = proc.container(10, "web", "main").with(&bind(50, "/1", "/v"));
    proc.start(&Fake { mounts: String::new(), ..main.clone() });
    proc.start(&Fake { pid: 11, ..main });
    assert_eq!(roots(&proc, None), ["/1"]);
}

#[test]
fn a_driver_in_a_pid_namespace_of_its_own_says_that_it_is_blind() {
    let proc = Proc::new();
    proc.set_own(0, "");
    assert!(matches!(proc.processes().scan(), Err(ScanError::NoHostPid)));
    proc.set_own(1, "");
    assert!(proc.processes().scan().is_ok());
    proc.start(&proc.container(1, "driver", "driver"));
    assert!(matches!(proc.processes().scan(), Err(ScanError::NoHostPid)), "its parent is a wrapper");
}

#[test]
fn no_other_process_passes_for_a_main_one_that_has_exited() {
    for inner_pid in [1, 8] {
        let proc = Proc::new();
        let main = Fake { inner_pid, ..proc.container(10, "web", "main").with(&bind(50, "/", "/v")) };
        proc.start(&main);
        proc.start(&Fake { pid: 11, inner_pid: 9, ..main.clone() });
        // The command of a `kubectl exec`, whose PID is the lowest after the numbers have wrapped round.
        proc.start(&Fake { pid: 5, session: 5, inner_pid: 20, started: 1010, ..main });
        assert_eq!(addressed(&proc), Some(10));
        proc.end(10);
        assert_eq!(addressed(&proc), None, "its child");
        proc.end(11);
        assert_eq!(addressed(&proc), None, "the command");
    }
}

#[test]
fn a_container_that_lacks_the_volume_gets_no_signal() {
    let proc = Proc::new();
    proc.start(&proc.container(10, "web", "main").with(&bind(51, "/", "/v")));
    assert_eq!(addressed(&proc), None);
}
