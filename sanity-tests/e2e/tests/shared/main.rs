//! End-to-end tests that disturb no other, and so run in parallel on one cluster.
#![cfg(test)]

mod access;
mod chain;
mod check;
mod contents;
mod costs;
mod csi_sanity;
mod examples;
mod files;
mod kills;
mod leaks;
mod limits;
mod live;
mod operator;
mod oracle;
mod pod_features;
mod recovery;
mod refresh;
mod sharing;
mod socket;
mod waiting;
mod watches;
