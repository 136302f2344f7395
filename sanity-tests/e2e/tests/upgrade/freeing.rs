//! This build frees memory in the pools that the released one made, which it laid out by other rules.

#[path = "../shared/freeing/cases.rs"]
mod cases;

use std::path::Path;

use sanity_tests::*;

fn with_released_binary(case: impl FnOnce(&Path)) {
    let _alone = alone();
    // A rig borrows the ClusterRole of the installed driver.
    node::cluster(&["install"]);
    let directory = tempfile::tempdir().unwrap();
    let binary = directory.path().join("downward-csi");
    let unpack = r#"image=$("$0"/sanity-tests/lab/released)/image.tar
        layer=$(tar -xOf "$image" manifest.json | jq -r '.[0].Layers[0]')
        tar -xOf "$image" "$layer" | tar -xO ./usr/local/bin/downward-csi >"$1" && chmod +x "$1""#;
    node::run(&["sh", "-ec", unpack, &node::repository().to_string_lossy(), &binary.to_string_lossy()]);
    case(&binary);
}

#[test]
fn a_big_pod_that_the_release_mounted_can_be_deleted_and_created_again() {
    with_released_binary(cases::replace_a_big_pod_beside_a_tiny_one);
}

#[test]
fn restarting_containers_ends_a_rotation_of_big_pods_that_the_release_mounted() {
    with_released_binary(|binary| cases::rotate_ten_big_pods(binary, true));
}
