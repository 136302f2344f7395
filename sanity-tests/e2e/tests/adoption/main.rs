//! End-to-end tests of adoption, `convert` and `nodeIdentity`, on a cluster that was booted with `NODES=2`.
//!
//! From Kubernetes 1.36 the chart is installed with `nodeIdentity=true`. On an older release it has its defaults, and
//! only the tests of `converted` run.
#![cfg(test)]

mod converted;
mod needs_kubernetes_1_36;
mod support;
