//! Queues in which namespaces take turns, so that a busy namespace does not delay the others.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Limits on how many of a queue's items may run at once.
#[derive(Clone, Copy)]
pub struct Concurrency {
    pub total: usize,
    pub per_namespace: usize,
    /// Whether a namespace with nothing running may start one item even when `total` has been reached. This suits work
    /// that mostly waits, because a few slow namespaces could otherwise occupy every slot.
    pub one_guaranteed: bool,
}

/// Decides which item starts next. It picks the namespace with the fewest running items, and breaks a tie in favour of
/// the namespace that has waited longest.
struct FairQueue<T> {
    concurrency: Concurrency,
    running: usize,
    /// A logical clock, which advances whenever an item is queued or started.
    clock: u64,
    /// The namespaces that have work, waiting or running.
    queues: HashMap<String, Queue<T>>,
}

struct Queue<T> {
    waiting: VecDeque<T>,
    running: usize,
    last_start: u64,
}

impl<T> FairQueue<T> {
    fn new(concurrency: Concurrency) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { concurrency, running: 0, clock: 0, queues: HashMap::new() }))
    }

    fn push(&mut self, namespace: &str, item: T) {
        self.clock += 1;
        let new = || Queue { waiting: VecDeque::new(), running: 0, last_start: self.clock };
        self.queues.entry(namespace.to_owned()).or_insert_with(new).waiting.push_back(item);
    }

    /// Takes the next item, if a slot is free for it. The caller must call `finish` when the item is done.
    fn start(&mut self) -> Option<(String, T)> {
        let Concurrency { total, per_namespace, one_guaranteed } = self.concurrency;
        let most = if self.running < total { per_namespace } else { usize::from(one_guaranteed) };
        let ready = self.queues.iter_mut().filter(|(_, queue)| queue.running < most && !queue.waiting.is_empty());
        let (namespace, queue) = ready.min_by_key(|(_, queue)| (queue.running, queue.last_start))?;
        self.clock += 1;
        self.running += 1;
        queue.running += 1;
        queue.last_start = self.clock;
        Some((namespace.clone(), queue.waiting.pop_front()?))
    }

    fn finish(&mut self, namespace: &str) {
        let Some(queue) = self.queues.get_mut(namespace) else { return };
        self.running -= 1;
        queue.running -= 1;
        if queue.running == 0 && queue.waiting.is_empty() {
            self.queues.remove(namespace);
        }
    }
}

/// A semaphore for async work that is shared fairly among namespaces.
#[derive(Clone)]
pub struct Turns(Arc<Mutex<FairQueue<oneshot::Sender<Turn>>>>);

/// A permit from [`Turns`]. It occupies one slot until it is dropped.
pub struct Turn(Option<(Turns, String)>);

impl Turns {
    pub fn new(concurrency: Concurrency) -> Self {
        Self(FairQueue::new(concurrency))
    }

    /// Waits for a free slot. Dropping the future removes the caller from the queue.
    pub async fn take(&self, namespace: &str) -> Turn {
        let (sender, turn) = oneshot::channel();
        self.0.lock().push(namespace, sender);
        self.hand_out();
        turn.await.expect("the queue outlives this call, and keeps each sender until it has sent")
    }

    fn hand_out(&self) {
        loop {
            // The lock is released before the send, because the send may drop the turn, and dropping takes the lock.
            let Some((namespace, sender)) = self.0.lock().start() else { return };
            // If the waiter has gone, release its turn here. `Turn::drop` would recurse once for each such waiter.
            if let Err(mut unwanted) = sender.send(Turn(Some((self.clone(), namespace))))
                && let Some((_, namespace)) = unwanted.0.take()
            {
                self.0.lock().finish(&namespace);
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((turns, namespace)) = self.0.take() {
            turns.0.lock().finish(&namespace);
            turns.hand_out();
        }
    }
}

/// How long a thread may hold back the results of batched work before it delivers them.
const BATCH: Duration = Duration::from_millis(20);

struct Work {
    /// Runs the work, and returns a closure that delivers the result to the caller.
    run: Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>,
    is_batched: bool,
}

/// Runs blocking work on the async runtime's blocking threads, with one thread for each slot. A thread goes directly
/// from one item to the next, because a round trip through the async threads would take as long as most items do.
pub struct Threads(Arc<Mutex<FairQueue<Work>>>);

impl Threads {
    pub fn new(concurrency: Concurrency) -> Self {
        Self(FairQueue::new(concurrency))
    }

    /// Runs `work` in the queue of `namespace`. Once the future has been polled, the work runs even if the future is
    /// dropped.
    pub async fn run<T: Send + 'static>(&self, namespace: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_as(false, namespace, work).await
    }

    /// Like `run`, but if `is_batched` is true, the thread may hold back the result while it runs more batched work of
    /// the same namespace. This lets a rotation update every volume first, instead of waking an async thread after each
    /// volume.
    pub async fn run_as<T: Send + 'static>(
        &self,
        is_batched: bool,
        namespace: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let (sender, result) = oneshot::channel();
        let span = tracing::Span::current();
        let run = Box::new(move || -> Box<dyn FnOnce()> {
            let result = catch_unwind(AssertUnwindSafe(|| span.in_scope(work)));
            Box::new(move || drop(sender.send(result)))
        });
        let first = {
            let mut fair_queue = self.0.lock();
            fair_queue.push(namespace, Work { run, is_batched });
            fair_queue.start()
        };
        if first.is_some() {
            let fair_queue = self.0.clone();
            tokio::task::spawn_blocking(move || work_through(&fair_queue, first));
        }
        match result.await {
            Ok(result) => result.unwrap_or_else(|panic| resume_unwind(panic)),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}

fn work_through(fair_queue: &Mutex<FairQueue<Work>>, mut next: Option<(String, Work)>) {
    let (mut results, mut since) = (Vec::new(), Instant::now());
    while let Some((namespace, Work { run, is_batched })) = next {
        results.push(run());
        next = {
            let mut fair_queue = fair_queue.lock();
            fair_queue.finish(&namespace);
            fair_queue.start()
        };
        let has_more = next.as_ref().is_some_and(|(other, work)| *other == namespace && work.is_batched);
        if !(is_batched && has_more && since.elapsed() < BATCH) {
            results.drain(..).for_each(|hand_over| hand_over());
            since = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn namespaces_alternate_however_much_one_has_queued() {
        let fair_queue = FairQueue::new(Concurrency { total: 1, per_namespace: 1, one_guaranteed: false });
        let mut fair_queue = fair_queue.lock();
        "aaaaabbc".chars().for_each(|namespace| fair_queue.push(&namespace.to_string(), ()));
        let mut order = String::new();
        while let Some((namespace, ())) = fair_queue.start() {
            assert!(fair_queue.start().is_none());
            fair_queue.finish(&namespace);
            order += &namespace;
        }
        assert_eq!(order, "abcabaaa");
        assert!(fair_queue.queues.is_empty());
    }

    #[test]
    fn an_idle_namespace_has_a_place_and_abandoned_waits_cost_none() {
        let turns = Turns::new(Concurrency { total: 3, per_namespace: 2, one_guaranteed: true });
        let mut held = ["a", "a", "a", "b", "b", "c", "c"].map(|namespace| turns.take(namespace).now_or_never());
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false, true, false]);

        (0..100_000).for_each(|_| assert!(turns.take("a").now_or_never().is_none()));
        held.fill_with(|| None);
        assert_eq!(turns.0.lock().running, 0);
    }

    #[tokio::test]
    async fn a_batched_result_waits_for_no_work_of_another_namespace() {
        let threads = Threads::new(Concurrency { total: 1, per_namespace: 1, one_guaranteed: false });
        let [(open, gate), (_release, blocked)] = [(); 2].map(|()| std::sync::mpsc::channel::<()>());
        let mut first = Box::pin(threads.run_as(true, "quiet", move || gate.recv()));
        assert!(first.as_mut().now_or_never().is_none());
        assert!(threads.run_as(true, "busy", move || blocked.recv()).now_or_never().is_none());
        open.send(()).unwrap();
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), first).await, Ok(Ok(())));
    }

    #[tokio::test]
    async fn work_that_blocks_holds_only_the_threads_of_its_own_namespace() {
        let threads = Threads::new(Concurrency { total: 3, per_namespace: 2, one_guaranteed: false });
        let mut releases = Vec::new();
        for _ in 0..10 {
            let (release, blocked) = std::sync::mpsc::channel::<()>();
            releases.push(release);
            assert!(threads.run("busy", move || blocked.recv()).now_or_never().is_none());
        }
        let quiet = tokio::time::timeout(Duration::from_secs(60), threads.run("quiet", || 7));
        assert_eq!(quiet.await, Ok(7));
    }
}
