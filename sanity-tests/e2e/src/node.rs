//! The test cluster's first node, on which the harness runs. [`Node`](crate::Node) reaches the second as well.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub const NAME: &str = "node-1";
pub const KUBELET_DIR: &str = "/var/lib/kubelet";

/// The cluster's state directory.
pub fn state() -> PathBuf {
    match std::env::var_os("STATE").map(PathBuf::from) {
        Some(state) if state.join("admin.kubeconfig").exists() => state,
        _ => panic!(
            "this needs the test cluster: use `make test`, or `sanity-tests/cluster up`, \
             `sanity-tests/cluster install` and then `sanity-tests/cluster run PROGRAM`"
        ),
    }
}

/// The top of the checkout.
pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Sets or removes a label of the node.
pub fn label(key: &str, value: Option<&str>) {
    crate::NODE_1.label(key, value);
}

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

/// Runs `sanity-tests/cluster` with these arguments.
#[track_caller]
pub fn cluster(arguments: &[&str]) -> String {
    try_cluster(arguments).unwrap_or_else(|output| panic!("cluster {arguments:?} failed: {output}"))
}

/// Runs `sanity-tests/cluster` with these arguments, and returns all of its output as the error if it fails.
pub fn try_cluster(arguments: &[&str]) -> Result<String, String> {
    try_run(&[&[concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster")], arguments].concat(), "")
}

/// The name of an image with busybox, curl, PostgreSQL, nginx and Redis. The first call loads it into the cluster.
pub fn examples_image() -> &'static str {
    static LOADED: std::sync::Once = std::sync::Once::new();
    LOADED.call_once(|| drop(run(&[concat!(env!("CARGO_MANIFEST_DIR"), "/../lab/examples-image")])));
    "localhost/examples:1"
}

/// Kills `apiserver`, `kubelet` or node-2's `kubelet-2`. Dropping the result starts the service, and waits for it.
pub fn hold(service: &'static str) -> Outage {
    cluster(&["stop", service]);
    Outage::until_dropped(move || drop(cluster(&["start", service])))
}

/// Restarts the API server with these additional flags. Dropping the result restarts it without them.
pub fn with_api_server_flags(flags: &[&str]) -> Outage {
    let set = |flags: String| {
        std::fs::write(state().join("apiserver.flags"), flags).expect("write the flags");
        drop(hold("apiserver"));
    };
    let restore = Outage::until_dropped(move || set(String::new()));
    set(flags.join("\n"));
    restore
}

/// The status and body of a plain HTTP request.
pub fn http_get(address: &str, path: &str) -> std::io::Result<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(address)?;
    stream.set_read_timeout(Some(crate::patience()))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let response = std::io::read_to_string(stream)?;
    let parse = || Some((response.split(' ').nth(1)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()));
    parse().ok_or_else(|| std::io::Error::other(format!("not HTTP: {response:?}")))
}
