//! The tests with Argo CD. The example Application sets `nodeIdentity`, which needs Kubernetes 1.36.

mod argo_cd;
mod chart;
mod example;
mod health;
mod repository;
mod rollouts;
