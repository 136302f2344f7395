//! This build must be able to free memory in the pools that a released driver created, although that driver used a
//! different layout.

#[path = "../shared/freeing/cases.rs"]
mod cases;

use std::path::Path;

use sanity_tests::*;

fn with_released_binary(case: impl FnOnce(&Path)) {
    let _alone = alone();
    // A rig borrows the ClusterRole of the installed driver.
    node::cluster(&["install"]);
    case(&crate::released("a82bb54").join("downward-csi"));
}

#[test]
fn a_big_pod_that_the_release_mounted_can_be_deleted_and_created_again() {
    with_released_binary(cases::replace_a_big_pod_beside_a_tiny_one);
}

#[test]
fn restarting_containers_ends_a_rotation_of_big_pods_that_the_release_mounted() {
    with_released_binary(|binary| cases::rotate_ten_big_pods(binary, true));
}
