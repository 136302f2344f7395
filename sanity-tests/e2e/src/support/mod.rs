//! General helpers that need no cluster: waiting, processes, files, HTTP and measurements.

pub mod cgroup;
pub mod files;
pub mod http;
pub mod leaks;
pub mod metrics;
pub mod process;
pub mod wait;
