//! `downward-csi holders` and `downward-csi restart`, which run on the user's machine and talk to a cluster.
//!
//! A [`survey`] reads the object's metadata and the namespace's pods, and asks the drivers of the nodes concerned. The
//! modules that decide from that do no I/O: [`routes`] finds how a container uses the object, [`rows`] gives each use
//! its state, and [`plan`] chooses the workloads to roll.

mod answer;
mod api;
mod args;
mod drivers;
pub mod holders;
mod kubeconfig;
mod object;
mod output;
mod permission;
mod plan;
mod pod;
pub mod restart;
mod rollout;
mod routes;
mod rows;
mod survey;
#[cfg(test)]
mod tests;
mod wait;
mod workload;
