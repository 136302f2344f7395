//! The commands that run on the user's machine and talk to a cluster: `holders`, `restart` and `volumes`.
//!
//! A [`survey`] reads the objects' metadata and the pods, and asks the drivers. [`rows`] gives each use its state from
//! that. `restart` then has [`plan`] choose the workloads, [`preflight`] check that their new pods could start, and
//! [`rollout`] roll each until its [`health`] is proved.

mod api;
mod args;
mod drivers;
mod health;
pub mod holders;
mod kubeconfig;
mod object;
mod output;
mod permission;
mod plan;
mod preflight;
pub mod restart;
mod rollout;
mod rows;
mod survey;
#[cfg(test)]
mod tests;
pub mod unused;
mod versions;
pub mod volumes;
mod wait;
mod workload;
