//! Generates the adapter's Controller service.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=controller.proto");
    tonic_prost_build::configure().build_client(false).compile_fds(protox::compile(["controller.proto"], ["."])?)?;
    Ok(())
}
