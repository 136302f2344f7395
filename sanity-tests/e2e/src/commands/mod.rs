//! Runs the command-line tool, as the administrator or as a user with few permissions.

pub mod cli;
pub mod user;
