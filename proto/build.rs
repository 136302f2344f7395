//! Generates the messages and services with protox, so that the build needs no `protoc`.

const FILES: [&str; 3] = ["cri.proto", "csi.proto", "registration.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={file}");
    }
    tonic_prost_build::configure()
        // A derived `Debug` would print a pod's token or a container's variables, so lib.rs implements `Debug` for
        // these types.
        .skip_debug([
            ".csi.v1.NodePublishVolumeRequest",
            ".runtime.v1.ContainerStatusResponse",
            ".runtime.v1.ImageStatusResponse",
        ])
        .compile_fds(protox::compile(FILES, ["."])?)?;
    Ok(())
}
