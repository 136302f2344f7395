//! Times a Secret's update, from just before the write until readers have the right bytes.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use sanity_tests::{Files, Namespace, SECRET, api, patience};

use crate::table::Figure;

pub const SMALL: usize = 4 << 10;
pub const LARGE: usize = 500 << 10;
/// The pause between trials. It is longer than the driver's coalescing delay, so that trials are independent.
pub const PAUSE: Duration = Duration::from_millis(300);

/// A Secret with one key, `key`, of random bytes.
pub struct Secret<'a> {
    namespace: &'a Namespace,
    pub name: String,
    value: Vec<u8>,
}

impl<'a> Secret<'a> {
    pub fn new(namespace: &'a Namespace, name: &str, size: usize) -> Self {
        let mut secret = Self { namespace, name: name.to_owned(), value: Vec::new() };
        secret.write(size);
        secret
    }

    /// Writes a new value of `size` bytes, and returns the time at which the request was sent.
    pub fn write(&mut self, size: usize) -> Instant {
        self.value = vec![0; size];
        fastrand::fill(&mut self.value);
        let object = SECRET.object(&self.name, &[("key", &self.value)]);
        let sent = Instant::now();
        self.namespace.put_object(&object);
        sent
    }

    /// Returns the Secret's directory within a driver volume that names the Secret.
    pub fn within(&self, volume: &Files) -> Files {
        volume.dir(&format!("secrets/{}", self.name))
    }

    /// True if `directory` has the current value. Reads only the start of the file, to keep polling cheap.
    fn is_in(&self, directory: &Files) -> bool {
        let mut start = [0; 16];
        let read = std::fs::File::open(directory.path("key")).and_then(|mut file| file.read_exact(&mut start));
        read.is_ok() && self.value.starts_with(&start)
    }

    pub fn verify(&self, directories: &[Files]) {
        for directory in directories {
            assert!(directory.bytes("key") == self.value, "the wrong bytes in {:?}", directory.path("key"));
        }
    }

    /// Waits until every directory has the value.
    pub fn arrival(&self, directories: &[Files]) -> Instant {
        let arrived = wait_for_each(directories, |directory| self.is_in(directory));
        self.verify(directories);
        arrived
    }

    /// Writes a new value, and returns the time until all of `directories` have it.
    fn time_one(&mut self, directories: &[Files], size: usize) -> Duration {
        let watched = distinct(directories);
        let sent = self.write(size);
        let arrived = wait_for_each(watched, |directory| self.is_in(directory));
        self.verify(directories);
        arrived - sent
    }

    pub fn time_all(&mut self, directories: &[Files], size: usize, trials: usize) -> Figure {
        Figure::times((0..trials).map(|_| {
            sleep(PAUSE);
            self.time_one(directories, size)
        }))
    }

    /// Measures `time_all` and its lower bound: the time until a watch delivers an update of a Secret that no pod uses.
    /// The two measurements alternate, so that a change in the node's load affects both equally.
    pub fn time_beside_a_watch(
        &mut self,
        directories: &[Files],
        size: usize,
        trials: usize,
        pause: Duration,
    ) -> [Figure; 2] {
        let mut watched = Self::new(self.namespace, "watched", size);
        let events = api::watch(&self.namespace.path("v1", "secrets"), &watched.name);
        let (sender, arrivals) = mpsc::channel();
        thread::spawn(move || events.take(trials).try_for_each(|event| sender.send((Instant::now(), event))));
        let trial = |_| {
            sleep(pause);
            let sent = watched.write(size);
            let (arrived, event) = arrivals.recv_timeout(patience()).expect("a watch event");
            assert!(
                event["object"]["data"] == SECRET.object("", &[("key", &watched.value)])["data"],
                "the wrong bytes"
            );
            sleep(pause);
            (self.time_one(directories, size), arrived - sent)
        };
        <[Vec<_>; 2]>::from((0..trials).map(trial).unzip()).map(Figure::times)
    }

    /// Writes a new value, and returns the time that it takes to reach each of `directories`.
    pub fn time_each(&mut self, directories: &[Files], size: usize) -> Vec<Duration> {
        let sent = self.write(size);
        let (mut behind, mut times): (Vec<_>, Vec<_>) = (directories.iter().collect(), Vec::new());
        while !behind.is_empty() {
            assert!(sent.elapsed() < patience(), "{} volumes did not change", behind.len());
            sleep(Duration::from_millis(100));
            times.extend(behind.extract_if(.., |directory| self.is_in(directory)).map(|_| sent.elapsed()));
        }
        self.verify(directories);
        times
    }
}

/// Waits until `has_arrived` has been true for every item, and returns that time.
pub fn wait_for_each<T>(items: impl IntoIterator<Item = T>, has_arrived: impl Fn(&T) -> bool) -> Instant {
    let start = Instant::now();
    for item in items {
        while !has_arrived(&item) {
            assert!(start.elapsed() < patience(), "a volume did not change");
            sleep(Duration::from_micros(100).max(start.elapsed() / 50));
        }
    }
    Instant::now()
}

/// Removes duplicates of a shared `live` volume's directory. Its pods always share that directory, and reading it
/// through a hundred containers would take longer than the update itself.
fn distinct(directories: &[Files]) -> Vec<&Files> {
    let mut seen = HashSet::new();
    let is_new = |directory: &&Files| {
        let found = directory.metadata("");
        !directory.exists("..data") || seen.insert((found.dev(), found.ino()))
    };
    directories.iter().filter(is_new).collect()
}
