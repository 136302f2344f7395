//! The settings that say what should happen when a Secret or ConfigMap changes, and the pod conditions with which a
//! node tells the controller that a pod has an old value.

pub mod opt_out;
mod report;
pub mod settings;
mod versions;

pub use self::report::{CONDITION, Lag, REPLACEABLE, Report};
pub use self::settings::OnChange;
pub use self::versions::{Change, Revision};
