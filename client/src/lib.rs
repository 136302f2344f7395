//! What runs off the node: the commands, the controller, and what they share. It builds on macOS too.

mod adoption;
mod api;
pub mod check;
pub mod commands;
pub mod controller;
pub mod convert;
mod manifest;
pub mod policy;
mod rollout;
mod survey;
pub mod terminal;
#[cfg(test)]
mod tests;
