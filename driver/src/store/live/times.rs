//! The modification times of a `live` volume's generations.
//!
//! Many programs poll a file's modification time in whole seconds. Kubelet's updates are always seconds apart, but the
//! driver's may not be. So a generation written in the same second as the previous one is dated in the next second.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};

/// How far ahead of the clock a series of quick changes may push the modification time. After that, changes are limited
/// to one a second.
const MOST_AHEAD: Duration = Duration::from_secs(30);

/// The modification time for a new generation, given that of the previous generation.
pub fn after(previous: Option<SystemTime>) -> SystemTime {
    let now = SystemTime::now();
    // A time further ahead than this means that the clock was set back, so ignore it.
    previous.map(next_second).filter(|next| *next <= now + 2 * MOST_AHEAD).map_or(now, |next| next.max(now))
}

/// True when the next generation must wait, because its time would be too far ahead of the clock.
pub fn must_wait(previous: Option<SystemTime>) -> bool {
    after(previous) > SystemTime::now() + MOST_AHEAD
}

/// Sets the modification time of `path`, without following a symbolic link.
pub fn set(path: &Path, time: SystemTime) -> io::Result<()> {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let last_modification = Timespec::try_from(since).map_err(io::Error::other)?;
    let times = Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn next_second(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_changes_each_get_a_later_second_until_they_must_wait() {
        let mut time = after(None);
        let mut count = 0;
        while !must_wait(Some(time)) {
            let next = after(Some(time));
            assert!(next >= next_second(time));
            (time, count) = (next, count + 1);
        }
        assert!(count >= 29 && time <= SystemTime::now() + MOST_AHEAD);
    }

    #[test]
    fn a_clock_that_was_set_back_holds_nothing_up() {
        let previous = Some(SystemTime::now() + Duration::from_secs(3600));
        assert!(!must_wait(previous) && after(previous) <= SystemTime::now());
    }
}
