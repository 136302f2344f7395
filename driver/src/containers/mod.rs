//! What each container has mounted and was started with, and signals to it: the only code that looks at processes.
//!
//! All of it comes from the kernel's own files in `/proc`, whose reads block, and from the runtime's records. Nothing
//! inside a container's root is ever opened.

mod process;
mod record;
mod runtime;
mod scan;
mod scanner;
mod signal;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use self::record::Record;
pub(crate) use self::runtime::{Runtime, Session};
pub(crate) use self::scan::{Name, ProcessScan, Processes};
pub(crate) use self::scanner::{ScanResult, Scanner};
pub(crate) use self::signal::{Addressee, Delivery};
