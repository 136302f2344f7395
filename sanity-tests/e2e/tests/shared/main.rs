//! End-to-end tests that disturb no other, and so run in parallel on one cluster.
#![cfg(test)]

mod access;
mod chain;
mod check;
mod commands;
mod contents;
mod costs;
mod csi_sanity;
mod directories;
mod examples;
mod files;
mod freeing;
mod from;
mod full;
mod gitops;
mod kernel_memory;
mod kills;
mod leaks;
mod leases;
mod limits;
mod live;
mod operator;
mod oracle;
mod pod_features;
mod query;
mod recovered;
mod recovery;
mod refresh;
mod sharing;
mod signals;
mod socket;
mod templates;
mod tokens;
mod variables;
mod waiting;
mod watches;
