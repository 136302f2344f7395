//! Generates the messages and services with protox, so that the build needs no `protoc`.

const FILES: [&str; 2] = ["csi.proto", "registration.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure()
        // A derived `Debug` would print the pod's token, so lib.rs has one that does not.
        .skip_debug([".csi.v1.NodePublishVolumeRequest"])
        .compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
