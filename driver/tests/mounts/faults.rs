//! Tests of swaps that fail, stall or are interrupted.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, gettid};

use super::support::{Container, KUBELET_DIR, enter_host, mount_points, target};
use super::*;

/// Runs `work` while strace makes this thread's system calls named `call` fail. `when` selects the calls, in strace's
/// syntax. Also returns whether any call failed.
fn failing<T>(call: &str, when: &str, work: impl FnOnce() -> T) -> (T, bool) {
    let mut strace = Command::new("strace")
        .args(["-p", &gettid().to_string(), "-e", &format!("trace={call}")])
        .args(["-e", &format!("inject={call}:error=EIO:when={when}")])
        .stderr(Stdio::piped())
        .spawn()
        .expect("this test needs strace: run `make mounts`");
    let mut said = BufReader::new(strace.stderr.take().expect("a pipe")).lines().map_while(Result::ok);
    let first = said.next().unwrap_or_default();
    assert!(first.contains("attached"), "{first}");
    let result = work();
    kill(Pid::from_raw(strace.id().cast_signed()), Signal::SIGINT).expect("stop strace");
    let injected = said.filter(|line| line.contains("INJECTED")).count() > 0;
    strace.wait().expect("wait for strace");
    (result, injected)
}

/// Fails each system call of a refresh in turn: first only that call, and then that call and every later one of its
/// kind.
fn an_error_at_each_step_does_no_harm(swap: SwapMethod) {
    enter_host();
    let driver = Driver::open(Some(swap), Limits::DEFAULT);
    let [target, neighbour] = ["pod", "neighbour"].map(target);
    let token = target.path().ancestors().nth(3).expect("the pod's volumes").join("token");
    fs::create_dir(&token).expect("make a directory");
    mount(Some("token"), &token, Some("tmpfs"), MsFlags::empty(), None::<&str>).expect("mount a token volume");
    let [mut volume, mut other] = [&target, &neighbour].map(|target| driver.volume(target, Refresh::OnRestart));
    rotate(&mut volume, "first");
    rotate(&mut other, "first");
    let (mounts, container) = (mount_points(KUBELET_DIR), Container::start(&target));

    let mut failed = Vec::new();
    let calls = ["mount", "umount2", "open_tree", "move_mount", "mkdir", "linkat", "fchmod"];
    for (call, from_there_on) in calls.into_iter().flat_map(|call| [(call, ""), (call, "+")]) {
        for nth in 1.. {
            let (old, new) = (value(target.path()), format!("{call} {nth}{from_there_on}"));
            let refresh = || volume.put(snapshot(&new), pool(&new)).and_then(|_| volume.clean_up());
            let (result, injected) = failing(call, &format!("{nth}{from_there_on}"), refresh);
            assert_eq!(&value(target.path()), if result.is_ok() { &new } else { &old }, "{new}");
            let mut now = mount_points(KUBELET_DIR);
            now.dedup();
            assert_eq!(now, mounts, "{new}");

            settle(&mut volume);
            volume.put(snapshot(&new), pool(&new)).expect("try again");
            settle(&mut volume);
            assert_eq!(value(target.path()), new);
            assert_eq!(mount_points(KUBELET_DIR), mounts, "{new}");
            if !injected {
                break;
            }
            failed.extend(result.err().map(|error| error.to_string()));
        }
    }
    assert_eq!([value(neighbour.path()), value(&container.path(""))], ["first", "first"]);
    for step in ["mount a tmpfs", "write a file", "mount beneath the target", "unmount the old snapshot"] {
        assert!(failed.iter().any(|error| error.contains(step)), "no failure to {step} among {failed:?}");
    }
    volume.remove().expect("remove the volume");
    assert!(!target.path().exists());
}

#[test]
fn an_error_at_each_step_of_plain_mounts_does_no_harm() {
    an_error_at_each_step_does_no_harm(SwapMethod::Tuck);
}

#[test]
fn an_error_at_each_step_of_a_mount_beneath_does_no_harm_needs_linux_6_5() {
    an_error_at_each_step_does_no_harm(SwapMethod::Beneath);
}

fn the_next_start_finishes_an_interrupted_swap(swap: SwapMethod) {
    enter_host();
    let target = target("pod");
    let mut volume = Driver::open(Some(swap), Limits::DEFAULT).volume(&target, Refresh::OnRestart);
    rotate(&mut volume, "old");
    volume.put(snapshot("new"), pool("new")).expect("install");
    drop(volume);
    assert_eq!((mount_points(target.path()).len(), value(target.path())), (2, "old".to_owned()));

    let mut volume = Driver::open(Some(swap), Limits::DEFAULT).volume(&target, Refresh::OnRestart);
    assert_eq!((mount_points(target.path()).len(), value(target.path())), (1, "new".to_owned()));
    assert_eq!(volume.put(snapshot("new"), pool("new")).expect("install"), Outcome::Unchanged);
}

#[test]
fn the_next_start_finishes_an_interrupted_swap_by_plain_mounts() {
    the_next_start_finishes_an_interrupted_swap(SwapMethod::Tuck);
}

#[test]
fn the_next_start_finishes_an_interrupted_swap_beneath_needs_linux_6_5() {
    the_next_start_finishes_an_interrupted_swap(SwapMethod::Beneath);
}

#[test]
fn a_busy_snapshot_defers_the_next_swap_and_is_detached_in_the_end() {
    enter_host();
    let target = target("pod");
    let mut volume = Driver::open(None, Limits::DEFAULT).volume(&target, Refresh::OnRestart);
    rotate(&mut volume, "old");
    let reader = fs::File::open(target.path().join("a")).unwrap();
    volume.put(snapshot("new"), pool("new")).unwrap();
    assert_eq!(volume.put(snapshot("newer"), pool("newer")).unwrap(), Outcome::Deferred);

    settle(&mut volume);
    assert_eq!((mount_points(target.path()).len(), value(target.path())), (1, "new".to_owned()));
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
}

#[test]
fn with_no_inotify_instance_left_the_driver_serves_and_counts_again_later() {
    enter_host();
    let (driver, injected) = failing("inotify_init1", "1+", || Driver::open(None, Limits::DEFAULT));
    assert!(injected);
    let target = target("pod");
    let mut volume = driver.volume(&target, Refresh::OnRestart);
    rotate(&mut volume, "first");
    let held = || driver.budget.held(downward_csi_driver::budget::Holder::Tmpfs);
    let one = held();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut counting = Box::pin(driver.store.count_freed());
    let mut count = || runtime.block_on(async { tokio::time::timeout(Duration::ZERO, &mut counting).await.is_err() });
    assert!(count());
    let container = Container::start(&target);
    rotate(&mut volume, "second");
    assert_eq!(held(), 2 * one, "the snapshot from before inotify is not counted");
    drop(container);
    until("the old snapshot is freed", || count() && held() == one);
}
