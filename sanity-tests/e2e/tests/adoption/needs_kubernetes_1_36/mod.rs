//! The tests that need the admission policy, or a driver that reads as its node.

mod access;
mod policy;
mod random;
mod rotation;
mod settings;
mod values;
mod variables;
mod workloads;
