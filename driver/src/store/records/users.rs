//! Stores on a pool's directory the number of volumes that use it, for a later run of the driver.
//!
//! The later run empties a directory when a pod that uses it ends, and has no other way to know that another pod still
//! reads it. The count is raised before a mount and lowered after an unmount, so killing the driver can only leave it
//! too high.

use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

const USERS: &str = "trusted.downward.csi.users";

/// The number of volumes that use `directory`. A directory that was never shared has no stored count, and one user.
pub fn count(directory: &Path) -> io::Result<u64> {
    let mut digits = [0; 20];
    match getxattr(directory, USERS, &mut digits) {
        Ok(length) => String::from_utf8_lossy(&digits[..length]).parse().map_err(io::Error::other),
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(1),
        Err(error) => Err(error.into()),
    }
}

pub fn set(directory: &Path, users: u64) -> io::Result<()> {
    Ok(setxattr(directory, USERS, users.to_string().as_bytes(), XattrFlags::empty())?)
}
