//! What the driver tells a pod, by Events, by signals and by its condition.

pub(crate) mod annotations;
pub(crate) mod behind;
pub(crate) mod conditions;
mod notifier;
pub(crate) mod signal_requests;
pub(crate) mod signals;
pub(crate) mod unready;

pub(crate) use self::notifier::Notifier;
