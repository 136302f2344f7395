//! `env` and `envVolume`. The tests of the annotations are in the program `adoption`.

mod needs_kubernetes_1_35;
mod planted;

use sanity_tests::*;

#[test]
fn an_annotation_that_nothing_has_expanded_gets_a_warning() {
    let ns = Namespace::new("unexpanded");
    let pod = ns.start(&PodSpec::new("web").annotation("env.downward.csi/ZONE", "${label:zone}"));
    pod.wait_for_event("VariablesIgnored", &["Kubernetes 1.36", "downward-csi convert"]);
}
