//! Node-wide tasks that report to pods, by Events and by a pod condition. They build on `volumes` and `holders`.

pub(crate) mod annotations;
pub(crate) mod behind;
pub(crate) mod conditions;
pub(crate) mod unready;
