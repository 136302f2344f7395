//! Runs commands, and signals and examines processes.

use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Runs a command with `input` as its standard input. Returns its standard output, or all of its output if it fails.
pub fn try_run(command: &[&str], input: &str) -> Result<String, String> {
    let mut child = Command::new(command[0])
        .args(&command[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| format!("cannot run {}: {error}", command[0]))?;
    let mut stdin = child.stdin.take().expect("a pipe");
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().expect("wait for a command")
    });
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    if output.status.success() { Ok(stdout.into()) } else { Err(format!("{stdout}{stderr}({})", output.status)) }
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn run(command: &[&str]) -> String {
    match try_run(command, "") {
        Ok(output) => output,
        Err(output) => panic!("{command:?} failed: {output}"),
    }
}

/// Signals a process of the test cluster, which may have exited already.
pub fn signal(pid: u32, signal: Signal) {
    match kill(Pid::from_raw(pid.cast_signed()), signal) {
        Ok(()) | Err(nix::Error::ESRCH) => {}
        Err(error) => panic!("cannot signal {pid}: {error}"),
    }
}

/// True if the process exists and is not a zombie. A zombie has no root directory in `/proc`.
pub fn is_running(pid: u32) -> bool {
    std::fs::read_link(format!("/proc/{pid}/root")).is_ok()
}

/// The part of a process's resident memory that is not the binary's own pages, in bytes.
pub fn heap(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("read a file in /proc");
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    kib.and_then(|text| text.trim().parse::<u64>().ok()).expect("a size") << 10
}

/// A guard for a disruption, such as a stopped service or a changed setting. Dropping the guard undoes it.
#[must_use = "dropping this ends the outage"]
pub struct Outage(Option<Box<dyn FnOnce() + Send>>);

impl Outage {
    pub fn until_dropped(end: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(end)))
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        // Clean up on another thread. If this thread is already panicking, a second panic here would abort every test.
        let ended = self.0.take().is_none_or(|end| std::thread::spawn(end).join().is_ok());
        assert!(ended || std::thread::panicking(), "the outage did not end");
    }
}

/// Stops a process of the test cluster until the result is dropped.
pub fn pause(pid: u32) -> Outage {
    signal(pid, Signal::SIGSTOP);
    Outage::until_dropped(move || signal(pid, Signal::SIGCONT))
}
