//! What each container has mounted, and signals to it: the only code that looks at processes. Every call blocks.
//!
//! All of it comes from the kernel's own files in `/proc`. Nothing inside a container's root is ever opened.

mod census;
mod process;
mod signal;
#[cfg(test)]
pub(crate) mod tests;

pub use self::census::{Blind, Census, Name, Processes};
pub use self::signal::{Addressee, Delivery, Signal};
