//! Tests what a Rotation shows and stores.

use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::syntax::is_subdomain;
use serde_json::json;

use super::pods::object;
use super::*;
use crate::rotation::{self, Rotation};

#[test]
fn every_secret_has_a_rotation_of_its_own_with_a_valid_name() {
    let long = |tail: &str| format!("{}.{}{tail}", "a".repeat(225), "b".repeat(26));
    let objects =
        [object("db"), object(&long("1")), object(&long("2")), ObjectName { kind: Kind::ConfigMap, name: long("1") }];
    let names = objects.each_ref().map(rotation::name_of);
    assert_eq!((&*names[0], std::collections::BTreeSet::from(names.clone()).len()), ("secret-db", 4));
    for (object, name) in objects.iter().zip(&names) {
        let stored: Rotation =
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"object": object}})).unwrap();
        assert!(is_subdomain(name) && stored.object().as_ref() == Some(object), "{name}");
    }
    let not_ascii = json!({"metadata": {"name": "secret-x"}, "spec": {"object": object(&"é".repeat(200))}});
    assert_eq!(serde_json::from_value::<Rotation>(not_ascii).unwrap().object(), Some(object("x")));
    let by_hand: Rotation = serde_json::from_value(json!({"metadata": {"name": "configmap-my-settings"}})).unwrap();
    assert_eq!(by_hand.object().unwrap().short(), "configmap/my-settings");
}

#[test]
fn the_status_has_the_workloads_in_order_the_conditions_and_the_last_ten_outcomes() {
    let mut cluster = cluster(&[("db", ORDERED, 1), ("api", SURGE, 2), ("web", SURGE, 3)]);
    let conditions =
        |world: &World| Vec::from_iter(world.status(DB).unwrap().conditions.iter().map(|it| it.status.clone()));
    cluster.write(DB, None);
    cluster.until("the second has its trial", |it| it.state("api").is_some_and(|it| it.0 == State::Trial));
    let status = cluster.status(DB).unwrap();
    let listed = Vec::from_iter(status.workloads.iter().map(|it| (&*it.name, it.state)));
    assert_eq!(
        listed,
        [("deployment/web", State::Done), ("deployment/api", State::Trial), ("statefulset/db", State::Waiting)]
    );
    assert_eq!((&*status.progress, conditions(&cluster)), ("1/3", ["False", "True", "False"].map(String::from).into()));
    cluster.until_phase(Phase::Complete);
    assert_eq!(conditions(&cluster), ["True", "False", "False"]);
    for _ in 0..6 {
        cluster.run(100);
        let good = cluster.write(DB, Some(Fault::CrashesAtOnce));
        cluster.until_phase(Phase::Halted);
        assert_eq!(conditions(&cluster), ["False", "False", "True"]);
        cluster.put(DB, good);
        cluster.until_phase(Phase::Complete);
    }
    let outcomes = Vec::from_iter(cluster.status(DB).unwrap().history.iter().map(|past| &*past.outcome));
    assert_eq!(outcomes, ["Halted", "Reverted"].repeat(5));
}

#[test]
fn past_a_hundred_workloads_the_status_has_only_counts() {
    let mut cluster = Cluster::new(vec![World::new((0..150).map(|n| App::new(&format!("a{n}"), SURGE, 1)))]);
    cluster.write(DB, None);
    cluster.until_phase(Phase::Rolling);
    let status = cluster.status(DB).unwrap();
    assert_eq!((status.workloads.len(), &status.counts), (100, &[(State::Trial, 1), (State::Waiting, 149)].into()));
}

#[test]
fn a_record_of_another_format_is_not_taken_for_an_empty_one() {
    let mut cluster = cluster(&[("a", SURGE, 1)]);
    cluster.write(DB, Some(Fault::CrashesAtOnce));
    cluster.until_phase(Phase::Halted);
    let mut stored = cluster.rotations[&object(DB)].clone();
    assert_eq!(rotation::load([&stored]).unwrap().halts(&object(DB)).count(), 1);
    let status = stored.status.as_mut().unwrap();
    let mut record = serde_json::Value::from(status.record.clone());
    record["format"] = 2.into();
    status.record = record.into();
    assert_eq!(rotation::load([&stored]), Err("secret-db".to_owned()));
}

#[test]
fn a_pod_that_stops_and_a_confirmed_trial_cost_no_write_of_the_rotation() {
    let mut cluster = cluster(&[("a", SURGE, 3)]);
    cluster.write(DB, None);
    cluster.until_phase(Phase::Complete);
    // These writes record the stages of the rollout, and the time at which each new pod's deadline began or ended.
    assert!(cluster.written.len() <= 12, "{} writes\n{}", cluster.written.len(), cluster.describe());
    assert_eq!(cluster.written.last().map(|(_, status)| status), cluster.status(DB));
}
