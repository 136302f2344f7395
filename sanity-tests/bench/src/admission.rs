//! The time that the API server takes to admit a pod, with the chart's policies and without them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::adoption::{admit, adopted};
use sanity_tests::{PodSpec, api, eventually, json};

use crate::site::{Route, Site};
use crate::table::{Figure, Table};

const ROUNDS: usize = 5;
const TRIALS: usize = 200;
/// The label of a namespace that no policy is bound to.
const EXEMPT: &str = "exempt";

/// Measures admission time. The server's speed drifts by more than the policies cost, so each request is paired with a
/// request in an exempt namespace.
pub fn run(table: &mut Table) {
    let [plain, labelled, exempt] = [Route::Kubelet, Route::Adopted("live"), Route::Adopted("live")].map(Site::new);
    unbind_policies(&exempt);
    let cases = [
        ("a pod with a Secret, in a namespace with no label", &plain, true, false),
        ("a pod with only its token, in a labelled namespace", &labelled, false, false),
        ("a pod that is adopted", &labelled, true, true),
    ];
    for (work, site, has_secret, is_taken) in cases {
        let time = |site: &Site, is_taken| {
            let pod = if has_secret { site.pod_with("pod", "db") } else { site.pod("pod") };
            time_admission(site, pod, is_taken)
        };
        let round = |_| {
            let pairs = (0..TRIALS).map(|_| (time(&exempt, false), time(site, is_taken)));
            <[Vec<_>; 2]>::from(pairs.unzip()).map(|times| Figure::times(times).median())
        };
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        let added = Figure::new(rounds.iter().map(|[without, with]| with - without), "ms");
        table.row(work, added).beside(&Figure::new(rounds.iter().map(|[without, _]| *without), "ms"));
    }
}

fn unbind_policies(site: &Site) {
    api::patch(&format!("/api/v1/namespaces/{}", site.namespace.name), &json!({"metadata": {"labels": {EXEMPT: ""}}}));
    let selector = json!({"namespaceSelector": {"matchExpressions": [{"key": EXEMPT, "operator": "DoesNotExist"}]}});
    for kind in ["mutating", "validating"] {
        let bindings = format!("/apis/admissionregistration.k8s.io/v1/{kind}admissionpolicybindings");
        for binding in api::list(&bindings) {
            let path = format!("{bindings}/{}", api::text(&binding["metadata"]["name"]));
            api::patch(&path, &json!({"spec": {"matchResources": selector}}));
        }
    }
    eventually("the namespace is exempt", || !site.adopts());
    // The API server reloads each kind of policy separately, once a second.
    sleep(Duration::from_secs(2));
}

fn time_admission(site: &Site, pod: PodSpec, is_taken: bool) -> Duration {
    // Nearly every pod has the volume of its account's token, which is never adopted.
    let pod = pod.with_spec(json!({"automountServiceAccountToken": true}));
    let start = Instant::now();
    let admitted = admit(&site.namespace, &pod);
    let time = start.elapsed();
    assert_eq!(!adopted(&admitted).is_empty(), is_taken);
    time
}
