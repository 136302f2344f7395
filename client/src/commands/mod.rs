//! The commands that talk to a cluster from the user's machine. Each module has a command's arguments and main
//! function.

pub mod args;
pub mod holders;
pub mod restart;
pub mod status;
pub mod suspend_resume;
pub mod unused;
pub mod volumes;
