//! Polling with a deadline, and helpers for running tests and their steps concurrently.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The default timeout of a wait: `PATIENCE` seconds, or three minutes, which is more than kubelet's longest back-off.
pub fn patience() -> Duration {
    let seconds = std::env::var("PATIENCE").map_or(180, |text| text.parse().expect("PATIENCE is a number of seconds"));
    Duration::from_secs(seconds)
}

/// True under `SOAK=1`, which asks for the long runs.
pub fn is_soak() -> bool {
    std::env::var("SOAK").is_ok_and(|value| value == "1")
}

/// Returns `full` under `SOAK=1`, and otherwise `quick`.
pub fn count(quick: usize, full: usize) -> usize {
    if is_soak() { full } else { quick }
}

/// The result of a polled condition: a `bool`, an `Option` or a `Result`.
pub trait Outcome {
    type Value;
    fn settle(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn settle(self) -> Result<(), String> {
        self.then_some(()).settle()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn settle(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".into())
    }
}

impl<T, E: std::fmt::Display> Outcome for Result<T, E> {
    type Value = T;
    fn settle(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

/// Polls until `condition` returns `true`, `Some` or `Ok`.
#[track_caller]
pub fn eventually<O: Outcome>(what: &str, condition: impl FnMut() -> O) -> O::Value {
    within(patience(), what, condition)
}

/// Like [`eventually`], for a condition that has a deadline of its own.
#[track_caller]
pub fn within<O: Outcome>(deadline: Duration, what: &str, mut condition: impl FnMut() -> O) -> O::Value {
    let start = Instant::now();
    loop {
        match condition().settle() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > deadline => panic!("gave up waiting until {what}: {last}"),
            // Poll often at first, and less often in a long wait.
            Err(_) => thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(400))),
        }
    }
}

/// Polls until `actual` returns `expected`.
#[track_caller]
pub fn eventually_eq<A: PartialEq<E> + Debug, E: Debug>(what: &str, expected: E, mut actual: impl FnMut() -> A) {
    eventually(what, || match actual() {
        found if found == expected => Ok(()),
        found => Err(format!("expected {expected:?}, found {found:?}")),
    });
}

/// Maps `items`, each on a thread of its own.
pub fn in_parallel<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|why| std::panic::resume_unwind(why))).collect()
    })
}

/// Calls `step` again and again on another thread, for as long as `work` runs.
pub fn meanwhile<T>(mut step: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    // The sender is dropped even if `work` panics, which stops the other thread.
    let (working, ended) = std::sync::mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            step();
            while ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty) {
                step();
            }
        });
        let _working = working;
        work()
    })
}

/// Runs a future on the harness's runtime. Not for use inside another future.
pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("start a runtime"));
    RUNTIME.block_on(future)
}

/// Takes a lock that makes the tests which call this function run one at a time. Dropping the result releases it.
pub fn alone() -> parking_lot::MutexGuard<'static, ()> {
    static CLUSTER: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    CLUSTER.lock()
}

static SHARED: RwLock<()> = RwLock::new(());

/// Lets a test run at the same time as others, but not during a test that holds [`whole_cluster`]. In a test binary
/// that uses either function, every test must start with one of the two.
pub fn shared_cluster() -> RwLockReadGuard<'static, ()> {
    SHARED.read()
}

/// Gives a test the cluster to itself until the result is dropped, so that it can stop or change the driver. It
/// excludes the tests that hold [`shared_cluster`].
pub fn whole_cluster() -> RwLockWriteGuard<'static, ()> {
    SHARED.write()
}
