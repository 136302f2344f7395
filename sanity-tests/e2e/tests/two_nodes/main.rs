//! End-to-end tests that need `node-2`. They run in parallel, on a cluster that was booted with `NODES=2`.
#![cfg(test)]

mod volumes;
