//! Finds out what each container has mounted and which variables it was started with, and sends signals to containers.
//! This is the only module that inspects processes.
//!
//! The information comes from the kernel's files in `/proc`, which are read with blocking calls, and from the container
//! runtime's records. This module never opens a file inside a container's root filesystem.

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
