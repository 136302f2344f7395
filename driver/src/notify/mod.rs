//! Node-wide tasks that report on pods through Events and a pod condition. They build on `volumes` and `holders`.

pub(crate) mod annotations;
pub(crate) mod behind;
pub(crate) mod conditions;
pub(crate) mod unready;
