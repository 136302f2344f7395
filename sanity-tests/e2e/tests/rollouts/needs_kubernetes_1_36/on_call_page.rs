//! Runs the commands of `docs/guides/answer-a-halt.md`, and compares their output with the page's.
//!
//! The commands run as they are written, except that the namespace and the Secret have names of the test's own.

use std::sync::LazyLock;

use sanity_tests::*;

use super::app::{App, BAD};

static PAGE: LazyLock<String> =
    LazyLock::new(|| std::fs::read_to_string(node::repository().join("docs/guides/answer-a-halt.md")).unwrap());
const OLD: &str = "v1";
/// The password that the page writes.
const NEW: &str = "correct-horse";

const FIND: &str = "Find the rotation";
const BAD_VALUE: &str = "A bad value";
const CHECK: &str = "Check the result";
const STUCK: &str = "A stuck workload";
const REMOVE: &str = "Remove the obstacle";
const SKIP: &str = "Go on without the workload";
const ORDER: &str = "A wrong order";
const SUSPEND: &str = "Suspend and resume";
const KUBECTL: &str = "With kubectl alone";

/// A command of the page, with the heading above it and the output below it.
struct Step {
    heading: &'static str,
    command: &'static str,
    output: Vec<&'static str>,
}

fn steps() -> Vec<Step> {
    let (mut steps, mut heading, mut is_in_block) = (Vec::<Step>::new(), "", false);
    for line in PAGE.lines() {
        match line.strip_prefix("$ ") {
            _ if line.starts_with("```") => is_in_block = !is_in_block,
            Some(command) => steps.push(Step { heading, command, output: Vec::new() }),
            None if is_in_block => steps.last_mut().expect("a block starts with a command").output.push(line),
            None if line.starts_with('#') => heading = line.trim_start_matches(['#', ' ']),
            None => {}
        }
    }
    steps
}

/// The words of a line, with placeholders for those that differ from run to run.
fn words(line: &str) -> Vec<&str> {
    let steady = |word| match word {
        // A workload whose failed pod recovers before its next trial is not counted.
        "1/1" | "2/2" => "ALL",
        _ if str::starts_with(word, "api-") => "POD",
        _ if word.starts_with("10.") => "SERVER",
        _ => word,
    };
    line.split_whitespace().map(steady).collect()
}

/// The namespace that the page calls `shop`, and someone who has the role `edit` there.
struct Reader<'a> {
    ns: &'a Tenant,
    user: User<'a>,
}

impl<'a> Reader<'a> {
    fn new(ns: &'a Tenant) -> Self {
        write(ns, OLD);
        Self { ns, user: User::with_role(ns, "edit") }
    }

    /// A command that only reads is repeated until it prints the page's lines, in their order. Any other runs once.
    #[track_caller]
    fn follow(&self, heading: &str) {
        let own = |text: &str| text.replace("orders-db", &self.ns.secret).replace("shop", &self.ns.name);
        let steps = Vec::from_iter(steps().into_iter().filter(|step| step.heading == heading));
        assert!(!steps.is_empty(), "the page has no command under {heading:?}");
        for Step { command, output, .. } in steps {
            let run = || {
                let ran = match command.strip_prefix("downward-csi ").filter(|line| line.ends_with(" -A")) {
                    // Only an administrator may read every namespace.
                    Some(line) => self.ns.cli(line),
                    None => self.user.shell(&own(command)),
                };
                let mut printed = ran.out.lines();
                match output.iter().find(|line| !printed.any(|printed| words(printed) == words(&own(line)))) {
                    Some(line) => Err(format!("`{command}` did not print\n{line}\nbut\n{}{}", ran.out, ran.err)),
                    None => Ok(()),
                }
            };
            if command.starts_with("downward-csi status") || command.starts_with("kubectl logs") {
                eventually("the output is the page's", run);
            } else {
                run().unwrap_or_else(|difference| panic!("{difference}"));
            }
        }
    }
}

fn write(ns: &Tenant, password: &str) {
    ns.put(SECRET, &ns.secret, &[("password", password)]);
}

/// A pod that has the password in `$key`. It exits, and is never ready, unless the shell command `login` succeeds.
fn pod(ns: &Tenant, name: &str, login: &str) -> PodSpec {
    let variable = json!({"name": "key", "valueFrom": {"secretKeyRef": {"name": ns.secret, "key": "password"}}});
    let probe = json!({"exec": {"command": ["sh", "-c", login]}, "periodSeconds": 5, "timeoutSeconds": 10});
    let pod = PodSpec::new(name).with_container(json!({"env": [variable], "readinessProbe": probe}));
    pod.script(&format!("{login} || {{ echo login failed: wrong password; exit 1; }}"))
}

/// Starts the Deployment `api`, and the StatefulSet `queue` with two replicas.
fn api_and_queue(ns: &Tenant) -> [App<'_>; 2] {
    let login = format!("[ $key != {BAD} ]");
    let apps = [("Deployment", "api", 1), ("StatefulSet", "queue", 2)];
    let apps = apps.map(|(kind, name, replicas)| App::start(ns, kind, &pod(ns, name, &login), replicas));
    apps.iter().for_each(|app| app.wait_for(OLD));
    apps
}

/// The same, with a new password that a PodDisruptionBudget keeps from `queue`.
fn stuck_queue(ns: &Tenant) -> [App<'_>; 2] {
    let apps = api_and_queue(ns);
    ns.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "queue"},
        "spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "queue"}}},
    }));
    write(ns, NEW);
    apps
}

#[test]
fn every_command_of_the_page_is_in_a_section_that_a_test_follows() {
    let mut headings = Vec::from_iter(steps().iter().map(|step| step.heading));
    headings.dedup();
    assert_eq!(headings, [FIND, BAD_VALUE, CHECK, STUCK, REMOVE, SKIP, ORDER, SUSPEND, KUBECTL]);
}

#[test]
fn a_bad_value_is_cured() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("page-bad");
    let (reader, apps) = (Reader::new(&ns), api_and_queue(&ns));
    write(&ns, BAD);
    [FIND, BAD_VALUE, CHECK].into_iter().for_each(|heading| reader.follow(heading));
    apps.iter().for_each(|app| app.serves(NEW).unwrap());
}

#[test]
fn a_stuck_workload_is_cured() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("page-stuck");
    let (reader, apps) = (Reader::new(&ns), stuck_queue(&ns));
    [STUCK, REMOVE, CHECK].into_iter().for_each(|heading| reader.follow(heading));
    apps.iter().for_each(|app| app.serves(NEW).unwrap());
}

#[test]
fn a_stuck_workload_is_skipped() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("page-skip");
    let (reader, [_, queue]) = (Reader::new(&ns), stuck_queue(&ns));
    [STUCK, SKIP].into_iter().for_each(|heading| reader.follow(heading));
    queue.serves(OLD).unwrap();

    // A later `resume` must not skip the workload again.
    ns.cli(&format!("resume secret/{}", ns.secret)).exits(0);
    assert_eq!(api::get(&ns.rotation_path())["spec"]["resume"]["skip"], json!([]));
}

#[test]
fn a_stuck_workload_is_skipped_with_kubectl_alone() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("page-kubectl");
    let (reader, _apps) = (Reader::new(&ns), stuck_queue(&ns));
    [STUCK, KUBECTL].into_iter().for_each(|heading| reader.follow(heading));
    eventually_eq("the workload is skipped", "Skipped", || ns.state_of("statefulset/queue"));
    assert_eq!(ns.status()["phase"], "Incomplete");
    ns.cli("status cm/settings").exits(0).says("configmap/settings: Suspended");
}

#[test]
fn a_wrong_order_is_cured() {
    let _cluster = shared_cluster();
    let (ns, directory) = (Tenant::new("page-order"), tempfile::tempdir().unwrap());
    let reader = Reader::new(&ns);
    // The server makes a file that is named after its password, and the client logs in by looking for that file.
    let start = |kind, name, login| {
        let volume = json!({"hostPath": {"path": directory.path()}});
        let app = App::start(&ns, kind, &pod(&ns, name, login).any_volume("login", volume), 1);
        app.wait_for(OLD);
        app
    };
    let server = start("StatefulSet", "db", "touch /login/$key");
    let client = start("Deployment", "api", "test -e /login/$key");
    write(&ns, NEW);
    [ORDER, CHECK].into_iter().for_each(|heading| reader.follow(heading));
    [server, client].iter().for_each(|app| app.serves(NEW).unwrap());
}

#[test]
fn a_secret_is_suspended_before_it_changes() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("page-suspend");
    Reader::new(&ns).follow(SUSPEND);
    ns.wait_for_phase("Complete");
}
