//! Every format that the driver stores on a node. What a release has stored must open in every later release.
//!
//! | what | where | version | file |
//! |---|---|---|---|
//! | a snapshot's metadata | `..meta/snapshot.json`, or `snapshot.N` on its directory | `format` 1 | `meta.rs` |
//! | digests of the keys in use | `imprints`, `predecessor.N` and `last-read` on its directory | none | `key_digests.rs` |
//! | when each object's files last changed | `steady` on a `live` generation | `format` 1 | `key_digests.rs` |
//! | how many volumes use a directory | `users` on a directory of a pool | none | `users.rs` |
//! | the versions of the variables | `variables` on their file | none | `variables.rs` |
//! | what a pod has been told | `warned`, `signalled` and `private` on kubelet's directory | none | `marks.rs` |
//! | who has had a signal | `sent` on kubelet's directory | `format` 1 | `marks.rs` |
//! | what earlier runs read, and the data behind a condition | a file for each pod in `--history-dir` | `format` 1 | `history.rs` |
//!
//! A short name stands for the extended attribute `trusted.downward.csi.NAME`. A format with no version can only gain
//! optional fields: any other change needs a new name. The JSON of the first two rows is that of the model's `Meta` and
//! `KeyDigests`. `fixtures/` has what each release wrote, and `tests.rs` opens it.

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
