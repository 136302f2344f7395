//! `holders` and `restart` for every route, on a cluster whose chart has `nodeIdentity=true`.
#![cfg(test)]

mod needs_kubernetes_1_36;
