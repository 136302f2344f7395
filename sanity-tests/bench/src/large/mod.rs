//! The controller, `holders -A` and `status -A` in a cluster of 2,000 pods, and then of 20,000.
//!
//! The control plane, the controller and the commands are real, and the nodes are simulated. Every pod is behind. In
//! half of the namespaces the new value fails its trial, and in the other half a policy refuses the controller's changes.
//! Deleting the pods would take minutes, so they stay, and this part must be the last one.

mod drivers;
mod nodes;

use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use sanity_tests::{
    Namespace, PodSpec, Ran, Rig, SECRET, Value, api, driver, eventually, in_parallel, json, node, within,
};

use self::nodes::{Nodes, VERSION_ANNOTATION};
use crate::deployment::Deployment;
use crate::observe::{cpu_time, peak_resident, resident};
use crate::rollouts::{self, QUIET};
use crate::site;
use crate::table::{Figure, Tables};

const WORKLOADS_PER_NAMESPACE: usize = 2;
const REPLICAS: usize = 10;
const PODS_PER_NAMESPACE: usize = WORKLOADS_PER_NAMESPACE * REPLICAS;
const NAMESPACES_PER_NODE: usize = 5;
/// The number of concurrent requests while the benchmark fills the cluster.
const CALLERS: usize = 8;
const TRIALS: usize = 5;
/// The label of the namespaces in which a policy refuses the controller's changes.
const FROZEN: &str = "example.com/frozen";
const TIME_TO_FILL: Duration = Duration::from_secs(1200);

pub fn run(Tables { large: table, driver: own, .. }: &mut Tables) {
    let controller = driver::controller();
    own.row("the controller's resident memory, with no pods", Figure::kib(resident(controller.restart().pid)));
    refuse_changes_in_frozen_namespaces();
    let nodes = Nodes::start();
    let [small, large] = [0..100, 100..1000].map(|added| {
        let namespaces = added.end;
        fill(&nodes, added);
        measure(namespaces)
    });
    for ((work, small), (_, large)) in small.into_iter().zip(large) {
        table.row(work, small).beside(&large);
    }
}

fn refuse_changes_in_frozen_namespaces() {
    let (api, metadata) = ("/apis/admissionregistration.k8s.io/v1", json!({"name": "frozen"}));
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {FROZEN: "true"}}},
        "validations": [{"expression": "!request.userInfo.username.endsWith(':downward-csi-controller')"}],
    });
    api::create(&format!("{api}/validatingadmissionpolicies"), &json!({"metadata": metadata, "spec": spec}));
    let spec = json!({"policyName": "frozen", "validationActions": ["Deny"]});
    api::create(&format!("{api}/validatingadmissionpolicybindings"), &json!({"metadata": metadata, "spec": spec}));
}

/// Adds the namespaces with these numbers and their nodes, and waits until each one's rollout is halted or stuck.
fn fill(nodes: &Nodes, numbers: Range<usize>) {
    let began = Instant::now();
    nodes.add(numbers.start / NAMESPACES_PER_NODE..numbers.end / NAMESPACES_PER_NODE);
    let share = |caller| Vec::from_iter(numbers.clone().skip(caller).step_by(CALLERS).map(create_namespace));
    let namespaces = Vec::from_iter(in_parallel(0..CALLERS, share).into_iter().flatten());
    within(TIME_TO_FILL, "every pod is ready", || nodes.ready_pods() == numbers.end * PODS_PER_NAMESPACE);
    for namespace in &namespaces {
        within(TIME_TO_FILL, "every Deployment is available", || {
            api::list(&namespace.path("apps/v1", "deployments"))
                .iter()
                .all(|deployment| deployment["status"]["availableReplicas"] == REPLICAS)
        });
    }
    eprintln!("    {} namespaces were ready after {:.0?}", numbers.end, began.elapsed());
    for namespace in &namespaces {
        nodes.fail_new_pods_in(&namespace.name);
        site::label_on_change(namespace, "roll");
    }
    for namespace in namespaces {
        let rotation = namespace.path("downward.csi/v1alpha1", &format!("rotations/secret-{}", namespace.name));
        within(TIME_TO_FILL, &format!("{} is halted or stuck", namespace.name), || {
            let phase = api::find(&rotation).unwrap_or_default()["status"]["phase"].take();
            phase == "Halted" || phase == "Incomplete"
        });
        std::mem::forget(namespace);
    }
    eprintln!("    they were halted or stuck after {:.0?}", began.elapsed());
}

/// Creates a namespace. Its Secret is named after it, so that the controller does not treat any two Secrets as copies.
fn create_namespace(number: usize) -> Namespace {
    let namespace = Namespace::new("team");
    let labels = json!({"metadata": {"labels": {FROZEN: number.is_multiple_of(2).to_string()}}});
    api::patch(&format!("/api/v1/namespaces/{}", namespace.name), &labels);
    let secret = namespace.put(SECRET, &namespace.name, &[("key", "value")]);
    let version = format!("secret/{}@{}", namespace.name, api::text(&secret["metadata"]["resourceVersion"]));
    for workload in 0..WORKLOADS_PER_NAMESPACE {
        let pod = PodSpec::new(&format!("web-{workload}"))
            .annotation(VERSION_ANNOTATION, &version)
            .with_container(json!({"envFrom": [{"secretRef": {"name": namespace.name}}]}))
            // With no grace period, a pod is deleted without a kubelet.
            .with_spec(
                json!({"nodeName": nodes::name(number / NAMESPACES_PER_NODE), "terminationGracePeriodSeconds": 0}),
            );
        let mut deployment = pod.workload("Deployment");
        deployment["spec"]["replicas"] = REPLICAS.into();
        namespace.create(&deployment);
    }
    namespace
}

fn measure(namespaces: usize) -> [(&'static str, Figure); 8] {
    let (controller, pods) = (driver::controller(), namespaces * PODS_PER_NAMESPACE);
    let pid = controller.main().pid;
    let (began, spent) = (Instant::now(), cpu_time(pid));
    let starts = Figure::times((0..TRIALS).map(|_| time_start()));
    let cpu = 100.0 * (cpu_time(pid) - spent).div_duration_f64(began.elapsed());
    let memory = resident(pid);

    let count = |output: &Value, list: &str, field: &str, value: &str| {
        output[list].as_array().expect("a list").iter().filter(|item| item[field] == value).count()
    };
    let holders = time_command("holders -A -o json", |it| assert_eq!(count(it, "holders", "state", "old"), pods));
    let list = Figure::times((0..TRIALS).map(|_| time_list_of_pods()));
    let status = time_command("status -A -o json", |output| {
        assert_eq!(count(output, "rotations", "phase", "Halted"), namespaces / 2);
    });

    let (pid, began) = (controller.restart().pid, Instant::now());
    let address = driver::address_of(&controller).expect("the controller's address");
    eventually("the controller knows every halt again", || {
        let metrics = node::http_get(&address, "/metrics").unwrap_or_default().1;
        metrics.lines().filter(|line| line.contains("rollout_halted{")).count() == namespaces / 2
    });
    [
        ("another rollout starts, beyond the quiet time", starts),
        ("the controller's CPU meanwhile", Figure::new([cpu], "% of a core")),
        ("the controller's resident memory", Figure::kib(memory)),
        ("from its restart until it knows every halt", Figure::times([began.elapsed()])),
        ("its peak memory then", Figure::kib(peak_resident(pid))),
        ("`holders -A`", holders),
        ("a bare list of the pods", list),
        ("`status -A`", status),
    ]
}

/// The time from a write until the controller changes a Deployment on the real node, less the quiet time.
fn time_start() -> Duration {
    let namespace = rollouts::namespace();
    let web = Deployment::start(&namespace, "web", 1);
    let sent = Instant::now();
    namespace.put(SECRET, "db", &[("key", "second")]);
    web.next_spec() - sent - QUIET
}

/// Times a command that exits with 1, as both do when something is behind, and passes its output to `verify`.
fn time_command(line: &str, verify: impl Fn(&Value)) -> Figure {
    Figure::times((0..TRIALS).map(|_| {
        let began = Instant::now();
        let ran = Ran::of(Command::new(Rig::binary()).args(line.split(' ')));
        let time = began.elapsed();
        verify(&ran.exits(1).out.parse().expect("JSON"));
        time
    }))
}

/// The time that it takes only to download every pod as JSON.
fn time_list_of_pods() -> Duration {
    let began = Instant::now();
    node::run(&["sh", "-c", "kubectl get --raw /api/v1/pods >/dev/null"]);
    began.elapsed()
}
