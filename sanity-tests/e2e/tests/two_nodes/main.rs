//! End-to-end tests that need `node-2`. They run one at a time, on a cluster that was booted with `NODES=2`.
#![cfg(test)]

mod new_nodes;
mod volumes;
