//! Tests of automatic rollouts, on a cluster that was booted with `NODES=2` and has `rollouts.enabled`. Each test
//! starts with `shared_cluster()` or `whole_cluster()`.
//!
//! `sanity-tests/lab/run` has the chart's values that the tests expect. Most run with a trial of 10 s and a timeout of
//! one minute. The module `disruptive` has a cluster of its own, and so do `matrix` and `back_off` in the soak.
#![cfg(test)]

mod needs_kubernetes_1_36;
