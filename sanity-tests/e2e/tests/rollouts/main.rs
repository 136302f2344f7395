//! Changes that roll out by themselves, on a cluster that was booted with `NODES=2` and has `rollouts.enabled`.
//! Each test starts with `shared_cluster()` or `whole_cluster()`.
#![cfg(test)]

mod needs_kubernetes_1_36;
