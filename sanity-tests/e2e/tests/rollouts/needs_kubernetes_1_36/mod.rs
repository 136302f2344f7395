//! The tests of automatic rollouts, which need `nodeIdentity` and so Kubernetes 1.36.

mod accounts;
mod app;
mod back_off;
mod bad_values;
mod blame;
mod conditions;
mod copies;
mod disruptive;
mod eviction;
mod halts;
mod loops;
mod matrix;
mod needless;
mod on_call;
mod on_call_page;
mod opt_outs;
mod order;
mod rotations;
mod routes;
mod seeded;
mod settings;
mod sickness;
mod trials;
