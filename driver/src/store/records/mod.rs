//! Every format that the driver stores on a node. Each release must be able to read what every earlier release stored.
//!
//! | what | where | version | file |
//! |---|---|---|---|
//! | a snapshot's metadata | `..meta/snapshot.json`, or `snapshot.N` on its directory | `format` 1 | `meta.rs` |
//! | digests of the keys in use | `imprints`, `predecessor.N` and `last-read` on its directory | none | `key_digests.rs` |
//! | when each object's files last changed | `steady` on a `live` generation | `format` 1 | `key_digests.rs` |
//! | how many volumes use a directory | `users` on a directory of a pool | none | `users.rs` |
//! | the versions of the variables | `variables` on their file | none | `variables.rs` |
//! | Events and signals sent, and unshared inodes | `warned`, `signalled` and `private` on kubelet's directory | none | `marks.rs` |
//! | which containers were signalled | `sent` on kubelet's directory | `format` 1 | `marks.rs` |
//! | what earlier runs of containers read, and the data behind a condition | a file for each pod in `--history-dir` | `format` 1 | `history.rs` |
//!
//! A short name in the table stands for the extended attribute `trusted.downward.csi.NAME`. A format with no version
//! can only gain optional fields, and any other change needs a new attribute name. The first two rows are the JSON
//! forms of the model's `Meta` and `KeyDigests`. `fixtures/` holds what each release wrote, and `tests.rs` checks that
//! it can still be read.

pub(crate) mod history;
pub(crate) mod key_digests;
pub(crate) mod marks;
pub(crate) mod meta;
#[cfg(test)]
mod tests;
pub(crate) mod users;
pub(crate) mod variables;

pub(crate) use self::key_digests::{Attributes, Records};
pub(crate) use self::variables::{PendingLastRead, Variables, VariablesVersion};
