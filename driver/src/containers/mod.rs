//! What each container has mounted and was started with, and signals to it: the only code that looks at processes.
//!
//! All of it comes from the kernel's own files in `/proc`, whose reads block, and from the runtime's records. Nothing
//! inside a container's root is ever opened.

mod census;
mod process;
mod runtime;
mod signal;
#[cfg(test)]
pub(crate) mod tests;

pub use self::census::{Blind, Census, Name, Processes};
pub use self::runtime::{Record, Runtime, Session};
pub use self::signal::{Addressee, Delivery};
