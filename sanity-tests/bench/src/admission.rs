//! The time that the API server takes to admit a pod, with the chart's policies and without them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sanity_tests::adoption::{admit, adopted};
use sanity_tests::{PodSpec, eventually_eq, json, node};

use crate::site::{self, Route, Site};
use crate::table::{Figure, Table};

const ROUNDS: usize = 5;
const TRIALS: usize = 200;

pub fn run(table: &mut Table) {
    let (plain, labelled) = (Site::new(Route::Kubelet), Site::new(Route::Adopted("live")));
    // Nearly every pod has the volume of its account's token, which is never adopted.
    let usual = |pod: PodSpec| pod.with_spec(json!({"automountServiceAccountToken": true}));
    let cases = [
        ("a pod with a Secret, in a namespace with no label", &plain, usual(plain.pod_with("pod", "db")), false),
        ("a pod with only its token, in a labelled namespace", &labelled, usual(labelled.pod("pod")), false),
        ("a pod that is adopted", &labelled, usual(labelled.pod_with("pod", "db")), true),
    ];
    let measure = |has_policies: bool| {
        if has_policies {
            site::install();
        } else {
            let kinds = "mutatingadmissionpolicies,validatingadmissionpolicies";
            node::run(&["kubectl", "delete", kinds, "--selector=app.kubernetes.io/instance=downward-csi"]);
        }
        eventually_eq("the API server follows the chart", has_policies, || labelled.adopts());
        // It loads each kind of policy by itself, once a second.
        sleep(Duration::from_secs(2));
        cases.each_ref().map(|(_, site, pod, is_taken)| {
            let time = |_| {
                let start = Instant::now();
                let admitted = admit(&site.namespace, pod);
                let time = start.elapsed();
                assert_eq!(!adopted(&admitted).is_empty(), has_policies && *is_taken);
                time
            };
            Figure::times((0..TRIALS).map(time)).median()
        })
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [false, true].map(measure)).collect();
    for (case, (work, ..)) in cases.iter().enumerate() {
        let figure = |of: fn(f64, f64) -> f64| {
            Figure::new(rounds.iter().map(|[without, with]| of(without[case], with[case])), "ms")
        };
        table.row(*work, figure(|without, with| with - without)).beside(&figure(|without, _| without));
    }
}
