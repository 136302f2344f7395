//! Tests that Events describe what really happened.

use super::*;

#[test]
fn a_halt_names_the_version_that_the_failed_pod_got_in_the_middle_of_a_rollout() {
    let app = App { is_by_eviction: true, grace: 20, ..App::new("a", ORDERED, 5) };
    let mut cluster = Cluster::new(vec![World::new([app])]);
    cluster.write(DB, None);
    cluster.until("the second pod is evicted", |it| {
        it.state("a").is_some_and(|(state, _)| state == State::Rolling) && it.app("a").live().count() == 4
    });
    cluster.write(DB, Some(Fault::CrashesAtOnce));
    cluster.until_phase(Phase::Halted);
    let (_, message) = cluster.told(Reason::RolloutHalted)[0];
    assert!(message.starts_with(&format!("secret/db@{} has failed", cluster.secrets[DB].1)), "{message}");
}

#[test]
fn a_secret_that_is_opted_out_during_a_trial_is_not_said_to_have_reached_every_pod() {
    for is_opted_out in [false, true] {
        let mut cluster = cluster(&[("a", Shape::Recreate, 3)]);
        cluster.write(DB, None);
        cluster.until("the trial starts", |it| it.started() == ["a"]);
        cluster.app_mut("a").is_unreported = is_opted_out;
        cluster.run(LONG);
        let (_, message) = cluster.told(Reason::RolloutFinished)[0];
        assert_eq!(message.starts_with("its pods are ready"), cluster.is_current(cluster.app("a")), "{message}");
        assert_eq!(message.ends_with("so they are kept"), is_opted_out, "{message}");
    }
}
