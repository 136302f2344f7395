//! Tests of `holders` and `restart` for every way in which a container can use a Secret, on a cluster with
//! `nodeIdentity=true`.
#![cfg(test)]

mod needs_kubernetes_1_36;
