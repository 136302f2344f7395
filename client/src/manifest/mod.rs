//! Reads manifests: parses their YAML, finds their pod specs, validates the volumes, and builds the Roles that they
//! need.

mod findings;
pub(crate) mod input;
pub(crate) mod lookup;
pub(crate) mod object;
mod pod;
pub(crate) mod pod_specs;
mod rbac;
pub(crate) mod scalars;
pub(crate) mod search;
pub(crate) mod sources;
pub(crate) mod volume;
pub(crate) mod workloads;

pub(crate) use self::findings::Findings;
pub(crate) use self::input::Input;
pub(crate) use self::object::account_name;
pub(crate) use self::pod::PodSpec;
pub(crate) use self::pod_specs::FoundSpec;
pub(crate) use self::rbac::Roles;
pub(crate) use self::volume::ValidVolume;
pub(crate) use self::workloads::Workload;
