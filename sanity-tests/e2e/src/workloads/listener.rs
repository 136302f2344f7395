//! Containers that record each signal that they receive.

use super::pod::{Container, Pod};
use super::pod_spec::PodSpec;
use crate::support::wait::eventually;

/// A script that appends a line to `/signals` for each signal: the name of the process (`$0`), the signal, and the
/// value of the Secret `db` in the volume `v` at that moment.
const LISTEN: &str = r#"for signal in HUP USR1 USR2; do
  trap "echo $0 $signal \$(cat /v/secrets/db/key) >>/signals" $signal
done
trap exit TERM
touch /signals /listens-$0
while :; do sleep 2147483647 & wait; kill $!; done"#;

impl PodSpec {
    /// Makes the last container's main process record its signals, under the name `main`.
    pub fn listening(self) -> Self {
        // Kubernetes reads `$$` as `$` in a command.
        self.with_container(serde_json::json!({"command": ["sh", "-c", LISTEN.replace('$', "$$"), "main"]}))
    }
}

impl Pod {
    /// The container, once its main process is ready for signals.
    #[track_caller]
    pub fn listener(&self, name: &str) -> Container {
        eventually(&format!("{name} listens"), || self.running(name).filter(|found| found.exists("listens-main")))
    }

    /// Runs a second listener, named `exec`, in the container, as `kubectl exec` does. Blocks until the container
    /// exits.
    pub fn exec_listener(&self, container: &str) {
        drop(self.exec_in(container, &["sh", "-c", LISTEN, "exec"]));
    }
}

impl Container {
    /// The signals that the container's listeners have recorded, as `PROCESS SIGNAL VALUE`.
    pub fn signals(&self) -> Vec<String> {
        self.text("signals").lines().map(str::to_owned).collect()
    }
}
