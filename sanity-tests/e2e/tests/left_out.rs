//! Ends a plain `cargo test` with the list of the test programs that it has not run.

const PROGRAMS: [(&str, &str); 2] = [
    (include_str!("../../../driver/Cargo.toml"), "root: run `make mounts`"),
    (include_str!("../Cargo.toml"), "root and a cluster: run `make e2e`, `make compat` and `make qemu`"),
];

fn main() {
    for (manifest, needs) in PROGRAMS {
        let left_out = manifest.split("[[test]]").filter(|section| section.contains("test = false"));
        let names: Vec<_> = left_out.filter_map(|section| section.split('"').nth(1)).collect();
        println!("NOT RUN: {}. These need {needs}.", names.join(", "));
    }
}
