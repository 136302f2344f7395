//! A pod that is cheap enough to run by the hundred, and that fails in a chosen way on a bad value.
//!
//! It uses the node's network, and reads the variable `key`. Any value that starts with `bad` is a bad value.

use serde_json::{Value, json};

use super::pod::Pod;
use super::pod_spec::PodSpec;

/// How a worker fails on a bad value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The program exits before the pod is ready.
    Crash,
    /// The pod becomes ready, and the program exits after this many seconds.
    LateCrash(u64),
    /// The program runs, and the readiness probe fails.
    NeverReady,
    /// The pod becomes ready, and fails a liveness probe that begins after this many seconds.
    Liveness(u64),
    /// An init container exits with an error.
    Init,
    /// The pod has no readiness probe, and the program exits after two seconds.
    NoProbe,
}

/// A shell command that succeeds unless the value is bad.
const IS_GOOD: &str = r#"[ "${key#bad}" = "$key" ]"#;

/// An exec probe. Each run starts a process, so the tests use long periods. Kubelet runs a readiness probe at a
/// container's start regardless of its period. The long timeout keeps a busy machine from failing a healthy pod.
fn probe(script: &str, period: u64) -> Value {
    json!({"exec": {"command": ["sh", "-c", script]}, "periodSeconds": period, "timeoutSeconds": 10})
}

pub(crate) fn spec(name: &str, secret: &str, failure: Failure) -> PodSpec {
    let variable = json!({"name": "key", "valueFrom": {"secretKeyRef": {"name": secret, "key": "key"}}});
    let mut pod = PodSpec::new(name).with_container(json!({"env": [variable]}));
    pod.0["spec"].as_object_mut().expect("a pod's spec").remove("nodeName");
    let ready_if = |script| json!({"readinessProbe": probe(script, 20)});
    let exit_after = |seconds| format!("{IS_GOOD} || {{ sleep {seconds} & wait; exit 1; }}");
    match failure {
        Failure::Crash => pod.script(IS_GOOD).with_container(ready_if(IS_GOOD)),
        Failure::LateCrash(seconds) => pod.script(&exit_after(seconds)).with_container(ready_if("true")),
        Failure::NeverReady => pod.with_container(ready_if(IS_GOOD)),
        Failure::Liveness(delay) => pod
            .with_container(ready_if("true"))
            .with_container(json!({"livenessProbe": probe(IS_GOOD, 10)}))
            .with_container(json!({"livenessProbe": {"initialDelaySeconds": delay, "failureThreshold": 1}})),
        Failure::Init => {
            let init = pod.clone().with_container(json!({"name": "init", "command": ["sh", "-c", IS_GOOD]}));
            pod.with_container(ready_if("true")).with_spec(json!({"initContainers": init.0["spec"]["containers"]}))
        }
        Failure::NoProbe => pod.script(&exit_after(2)),
    }
}

/// The value that a worker's program has, or `None` if the program is not running.
pub fn worker_value(pod: &Value) -> Option<String> {
    let pid = Pod::from_object(pod).running("main")?.pid;
    let variables = std::fs::read_to_string(format!("/proc/{pid}/environ")).ok()?;
    variables.split('\0').find_map(|pair| pair.strip_prefix("key=")).map(str::to_owned)
}
