//! The time of one pass of the engine, and the time at which the next pass is needed.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;

pub struct Clock {
    pub now: Timestamp,
    next: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn new(now: Timestamp) -> Self {
        Self { now, next: Cell::new(None) }
    }

    /// True if `time` has been reached. Otherwise, schedules another pass of the engine for that time.
    pub fn has_reached(&self, time: Timestamp) -> bool {
        if self.now < time {
            self.next.set(Some(self.next.get().map_or(time, |next| next.min(time))));
        }
        self.now >= time
    }

    /// True if `span` has passed since `start`. Otherwise, schedules another pass of the engine for the end of the
    /// span.
    pub fn has_passed(&self, start: Timestamp, span: Duration) -> bool {
        self.has_reached(after(start, span))
    }

    /// When the next pass is needed: the earliest future time that this pass has checked.
    pub fn next(&self) -> Option<Timestamp> {
        self.next.get()
    }
}

/// Returns `start + span`, saturating instead of overflowing, because a user can configure any span.
pub fn after(start: Timestamp, span: Duration) -> Timestamp {
    start.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// The time from `start` to `end`, or zero if `end` is the earlier.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}
