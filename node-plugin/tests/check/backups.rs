//! The warning that a backup would copy a Secret.

use crate::{POD, check_in_full};

fn is_warned(arguments: &[&str], pod: &str) -> bool {
    let outcome = check_in_full(arguments, pod);
    assert_eq!(outcome.code, 0, "{outcome:?}");
    outcome.err.contains("list \"v\" in the pod's annotation backup.velero.io/backup-volumes-excludes")
}

#[test]
fn it_warns_only_of_a_secret_that_nothing_will_exclude() {
    let excluding = |names: &str| {
        POD.replace(
            "name: web",
            &format!("name: web\n  annotations: {{backup.velero.io/backup-volumes-excludes: '{names}'}}"),
        )
    };
    assert!(is_warned(&[], POD));
    assert!(is_warned(&[], &excluding("cache, v")), "Velero trims no space");
    assert!(!is_warned(&[], &excluding("cache,v")));
    assert!(!is_warned(&["--node-identity"], POD));
    assert!(!is_warned(&[], &POD.replace("secrets:", "configMaps:")));
}
