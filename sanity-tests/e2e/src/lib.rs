//! The harness that the end-to-end tests and the benchmark share.
//!
//! The harness runs on the test cluster's first node (`sanity-tests/cluster run ...`). Every call blocks. A call that
//! fails panics with the cause, unless it returns a `Result`.
//!
//! A test first creates a [`Namespace`]. It then either runs [`Pod`]s on the real kubelet, where the installed
//! [`driver`] serves them, or starts a driver of its own, a [`Rig`], and makes the calls that kubelet would make.
//!
//! Each folder imports only from the folders above it in this table. Tests import everything from the crate's root.
//!
//! | folder | what it has |
//! |---|---|
//! | `support` | waiting, processes, files and measurements |
//! | `cluster` | the API server, its audit log, etcd and the nodes |
//! | `workloads` | namespaces, Secrets, ConfigMaps and pods |
//! | `servers` | proxies, webhooks and other servers that a test starts |
//! | `drivers` | the installed driver, and rigs |
//! | `commands` | the command-line tool, and users who run it |

mod cluster;
mod commands;
mod drivers;
mod servers;
mod support;
mod workloads;

pub use cluster::nodes::{NODE_1, NODE_2, Node};
pub use cluster::{api, audit, etcd, node};
pub use commands::cli::Ran;
pub use commands::user::User;
pub use drivers::cells::{CELLS, Cell, Cells, MODES, RigCells, by_mode};
pub use drivers::relay::Relay;
pub use drivers::rig::{Rig, connect, newest_swap};
pub use drivers::volume::{RigPod, TOKENS_KEY, Volume};
pub use drivers::{adapter, driver};
pub use serde_json::{Value, json};
pub use servers::server::Server;
pub use servers::tls_front::TlsFront;
pub use servers::webhook::Webhook;
pub use support::cgroup::MemoryCgroup;
pub use support::files::{Files, Mount, mounts};
pub use support::leaks::Markers;
pub use support::metrics::Metrics;
pub use support::wait::{
    alone, block_on, count, eventually, eventually_eq, in_parallel, is_soak, meanwhile, patience, shared_cluster,
    whole_cluster, within,
};
pub use tonic::Code;
pub use workloads::adoption;
pub use workloads::kind::{CONFIG_MAP, KINDS, Kind, SECRET};
pub use workloads::namespace::Namespace;
pub use workloads::pod::{Container, Pod};
pub use workloads::pod_history::{PodHistory, is_healthy, restarts};
pub use workloads::pod_spec::{ACCOUNT, PodSpec, merge};
pub use workloads::tenant::Tenant;
pub use workloads::worker::{Failure, worker_value};
