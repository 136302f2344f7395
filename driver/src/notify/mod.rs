//! What the driver tells a pod, by Events and by signals.

pub(crate) mod annotations;
pub(crate) mod behind;
mod notifier;
pub(crate) mod signal_requests;
pub(crate) mod signals;
pub(crate) mod unready;

pub(crate) use self::notifier::Notifier;
