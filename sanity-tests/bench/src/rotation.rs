//! Times a Secret's update, from just before the write until readers have the right bytes.

use std::io::Read;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use sanity_tests::{ACCOUNT, Files, Namespace, PodSpec, SECRET, Value, api, json, patience};

use crate::table::{Figure, Table};

pub const SMALL: usize = 4 << 10;
pub const LARGE: usize = 500 << 10;
/// Longer than the driver's coalescing, so that each trial stands alone.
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

    /// Gives the time at which the request left.
    pub fn write(&mut self, size: usize) -> Instant {
        self.value = vec![0; size];
        fastrand::fill(&mut self.value);
        let object = SECRET.object(&self.name, &[("key", &self.value)]);
        let sent = Instant::now();
        self.namespace.put_object(&object);
        sent
    }

    /// Its directory in a volume of the driver.
    pub fn within(&self, volume: &Files) -> Files {
        volume.dir(&format!("secrets/{}", self.name))
    }

    /// Reads only the start of the file, so that looking costs little.
    pub fn is_in(&self, directory: &Files) -> bool {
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
        let start = Instant::now();
        for directory in directories {
            while !self.is_in(directory) {
                assert!(start.elapsed() < patience(), "{:?} did not change", directory.path("key"));
                sleep(Duration::from_micros(100).max(start.elapsed() / 50));
            }
        }
        let arrived = Instant::now();
        self.verify(directories);
        arrived
    }

    /// The time until the last of `directories` has each new value.
    pub fn time_all(&mut self, directories: &[Files], size: usize, trials: usize, pause: Duration) -> Figure {
        Figure::times((0..trials).map(|_| {
            sleep(pause);
            let sent = self.write(size);
            self.arrival(directories) - sent
        }))
    }

    /// The time until each of `directories` has one new value.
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

/// The floor: the time until a watch, with no other work on the node, has delivered the update.
pub fn bare_watch(namespace: &Namespace, size: usize, trials: usize) -> Figure {
    let mut secret = Secret::new(namespace, &format!("watched-{size}"), size);
    let events = api::watch(&namespace.path("v1", "secrets"), &secret.name);
    let (sender, arrivals) = mpsc::channel();
    thread::spawn(move || events.take(trials).try_for_each(|event| sender.send((Instant::now(), event))));
    Figure::times((0..trials).map(|_| {
        sleep(PAUSE);
        let sent = secret.write(size);
        let (arrived, event) = arrivals.recv_timeout(patience()).expect("a watch event");
        assert!(event["object"]["data"] == SECRET.object("", &[("key", &secret.value)])["data"], "the wrong bytes");
        arrived - sent
    }))
}

/// A built-in volume.
pub fn built_in(secret: &str) -> Value {
    json!({"secret": {"secretName": secret}})
}

pub fn one_pod(table: &mut Table) {
    let namespace = Namespace::new("one");
    namespace.allow(ACCOUNT, SECRET, &["db"]);
    let mut secret = Secret::new(&namespace, "db", SMALL);
    let floor = bare_watch(&namespace, SMALL, 100);
    for mode in ["onRestart", "live"] {
        let pod =
            namespace.run(&PodSpec::new(&mode.to_lowercase()).volume("v", &[("secrets", "db"), ("refresh", mode)]));
        let directory = secret.within(&if mode == "live" { pod.main().dir("v") } else { pod.target("v") });
        let figure = secret.time_all(&[directory], SMALL, 100, PAUSE);
        table.row(format!("4 KiB update until one pod has it, `{mode}`"), figure).floor(&floor);
        pod.delete();
        pod.wait_until_gone();
    }
}
