//! Renders a volume's sources into its files. Start with `builder.rs`.

mod builder;
mod downward;
mod encode;
mod env_file;
mod key_digests;
mod mounts;
mod otel;
mod resolve;
mod snapshot;
mod sources;
mod templates;
#[cfg(test)]
mod tests;

pub use self::builder::{read_chain, render};
pub use self::key_digests::{KeyDigests, values_used};
pub use self::mounts::{add_mount_points, add_sub_paths};
pub use self::snapshot::{File, META_DIRECTORY, META_PATH, Meta, Rendered, Snapshot, SourceVersion, Tree, Warning};
pub use self::sources::{Details, OtherFacts, Problem, Sources};
