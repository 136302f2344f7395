//! Memory that no container holds is freed, so that it cannot keep a namespace at its limit.

mod cases;

use sanity_tests::*;

#[test]
fn soak_a_big_pod_that_is_deleted_after_a_driver_restart_can_be_created_again() {
    cases::replace_a_big_pod_beside_a_tiny_one(&Rig::binary());
}

#[test]
fn soak_restarting_containers_ends_a_rotation_that_needs_more_than_the_limit() {
    cases::rotate_ten_big_pods(&Rig::binary(), false);
}

#[test]
fn soak_restarting_containers_ends_such_a_rotation_after_a_driver_restart() {
    cases::rotate_ten_big_pods(&Rig::binary(), true);
}
