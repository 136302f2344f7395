//! How many volumes use a directory of a pool, written on the directory for a later run of the driver.
//!
//! That run empties a directory when its pod ends, and cannot otherwise know that another pod's container still reads
//! it. The count goes up before a mount and down after an unmount, so a kill can only leave it too high.

use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

const USERS: &str = "trusted.downward.csi.users";

/// A directory that has never been shared has no count, and one user.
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
