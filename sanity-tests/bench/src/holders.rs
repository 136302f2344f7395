//! The time that `downward-csi holders` takes for 100 pods.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::audit::Mark;
use sanity_tests::{Namespace, Pod, PodSpec, SECRET, Value, api, eventually, json};

use crate::requests::Requests;
use crate::rotation::{SMALL, Secret};
use crate::site::{self, PODS};
use crate::table::{Figure, Table, Tables};

const TRIALS: usize = 20;
const SECRETS: usize = 10;
/// The time within which the driver would have patched all 100 pods.
const SETTLING: Duration = Duration::from_secs(5);

/// Times `holders` for pods whose containers have just started under `onRestart`.
pub fn run(table: &mut Table, namespace: &Namespace, secret: &mut Secret) {
    table.row("`holders` for 100 pods, all current", Figure::times((0..TRIALS).map(|_| ask(namespace, "current"))));
    let just_after_a_rotation = (0..TRIALS).map(|_| {
        secret.write(SMALL);
        ask(namespace, "old")
    });
    table.row("`holders` for 100 pods, just after a rotation", Figure::times(just_after_a_rotation));
}

/// Measures pods that are not adopted, and that take a variable from each of ten Secrets.
pub fn with_variables(Tables { adopted, driver, .. }: &mut Tables) {
    let (namespace, mark) = (Namespace::new("variables"), Mark::now());
    let variables = Vec::from_iter((0..SECRETS).map(|n| {
        let name = if n == 0 { "db".to_owned() } else { format!("db-{n}") };
        namespace.put(SECRET, &name, &[("key", &name)]);
        json!({"name": format!("V{n}"), "valueFrom": {"secretKeyRef": {"name": name, "key": "key"}}})
    }));
    let mut set = PodSpec::new("web").with_container(json!({"env": variables})).workload("ReplicaSet");
    set["spec"]["replicas"] = PODS.into();
    namespace.create(&set);
    let pods = eventually("every pod exists", || Some(namespace.pods("app=web")).filter(|pods| pods.len() == PODS));
    pods.iter().for_each(|pod| drop(pod.main()));
    namespace.cli("holders --wait").exits(0);

    driver.row("`holders` for 100 pods with `env`", Figure::times((0..TRIALS).map(|_| ask(&namespace, "current"))));
    let everything = (0..TRIALS).map(|_| {
        let start = Instant::now();
        let ran = namespace.cli("holders -A -o json");
        let time = start.elapsed();
        ran.exits(0).says(&format!("\"current\": {}", PODS * SECRETS));
        time
    });
    driver.row("`holders -A`, for their ten Secrets", Figure::times(everything));

    // With the label, the driver watches what kubelet does.
    site::label_on_change(&namespace, "report");
    let [ours, theirs] = eventually("the driver watches each Secret", || {
        Some(Requests::since(mark, &namespace).renewals()).filter(|[ours, _]| ours.len() >= SECRETS)
    })
    .map(|renewals| Figure::new(renewals, "an hour"));
    adopted.row("renewals of a Secret's watch", ours).beside(&theirs);
    driver.row("API requests for a write of an unused key, with 100 pods behind", write_unused_key(&namespace));
    api::delete(&namespace.path("apps/v1", "replicasets/web"));
    pods.iter().for_each(Pod::wait_until_gone);
}

/// Puts every pod behind, and then counts the driver's requests for a write of a key that no pod uses.
fn write_unused_key(namespace: &Namespace) -> Figure {
    namespace.put(SECRET, "db", &[("key", "new")]);
    let is_behind = |pod: &Value| pod["status"]["conditions"].to_string().contains(r#""reason":"Old""#);
    eventually("every pod is behind", || api::list(&namespace.path("v1", "pods")).iter().all(is_behind));
    sleep(SETTLING);
    let mark = Mark::now();
    namespace.put(SECRET, "db", &[("key", "new"), ("unused", "value")]);
    sleep(SETTLING);
    Requests::since(mark, namespace).but_watches()
}

/// Returns how long `holders` takes to run, and checks that every pod has this state.
fn ask(namespace: &Namespace, state: &str) -> Duration {
    let start = Instant::now();
    let ran = namespace.cli("holders secret/db -o json");
    let time = start.elapsed();
    assert_eq!(ran.columns(&["state"]), [state; PODS], "{}", ran.err);
    time
}
