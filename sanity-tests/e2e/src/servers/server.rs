//! A third-party server that one test starts on the node.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};

use crate::support::wait::eventually;

pub struct Server {
    pub port: u16,
    process: Child,
    directory: tempfile::TempDir,
}

impl Server {
    /// Writes `config` to a file, replacing each `{port}` with a free port, and starts the server. `command` builds the
    /// command line from the file's path and the port. Returns once the port is open.
    pub fn start(config: &str, command: impl FnOnce(&str, u16) -> Vec<String>) -> Self {
        let port = TcpListener::bind("0.0.0.0:0").and_then(|free| free.local_addr()).expect("find a port").port();
        let directory = tempfile::tempdir().expect("make a directory");
        let path = directory.path().join("config");
        fs::write(&path, config.replace("{port}", &port.to_string())).expect("write the configuration");
        let command = command(&path.to_string_lossy(), port);
        let log = File::create(directory.path().join("log")).expect("create the log");
        let process = Command::new(&command[0])
            .args(&command[1..])
            .stdout(log.try_clone().expect("share the log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}, which `make e2e` installs: {error}", command[0]));
        let server = Self { port, process, directory };
        eventually(&format!("{} listens", command[0]), || {
            TcpStream::connect(("127.0.0.1", port)).map_err(|_| server.logs())
        });
        server
    }

    pub fn logs(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).expect("read the log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
