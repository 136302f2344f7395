//! The kinds, strategies and sizes of workload that the matrix tries.

use sanity_tests::*;

use crate::needs_kubernetes_1_36::app::{App, recreate};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// A Deployment with Kubernetes' default of 25% for both `maxSurge` and `maxUnavailable`.
    Default,
    /// A Deployment with the strategy `Recreate`.
    Recreate,
    /// A Deployment with `maxSurge: 0`.
    NoSurge,
    /// A Deployment with `maxUnavailable: 0`.
    OnlySurge,
    /// A Deployment with `maxUnavailable: 100%`.
    AllAtOnce,
    /// A StatefulSet with the policy `OrderedReady`.
    OrderedSet,
    /// A StatefulSet with the policy `Parallel`.
    ParallelSet,
    /// A DaemonSet with the default strategy.
    Daemon,
    /// A DaemonSet with `maxSurge: 1`.
    SurgingDaemon,
}

/// A strategy and a number of replicas. A DaemonSet always has two.
#[derive(Clone, Copy, Debug)]
pub struct Shape(pub Strategy, pub usize);

impl Shape {
    pub fn all() -> Vec<Self> {
        use Strategy::*;
        let scalable = [Default, Recreate, NoSurge, OrderedSet, ParallelSet];
        let scaled = [12, 3, 1].into_iter().flat_map(|replicas| scalable.map(|strategy| Self(strategy, replicas)));
        scaled.chain([Self(OnlySurge, 5), Self(AllAtOnce, 3), Self(Daemon, 2), Self(SurgingDaemon, 2)]).collect()
    }

    pub fn kind(self) -> &'static str {
        match self.0 {
            Strategy::OrderedSet | Strategy::ParallelSet => "StatefulSet",
            Strategy::Daemon | Strategy::SurgingDaemon => "DaemonSet",
            _ => "Deployment",
        }
    }

    /// True if Kubernetes stops no old pod until a new pod is available.
    fn surges(self) -> bool {
        match self.0 {
            // A `maxUnavailable` of 25% is rounded down.
            Strategy::Default => self.1 < 4,
            other => matches!(other, Strategy::OnlySurge | Strategy::SurgingDaemon),
        }
    }

    /// The number of healthy pods that a bad value may cost.
    pub fn may_lose(self) -> usize {
        usize::from(!self.surges())
    }

    /// The number of pods that may start with a bad value. A `maxSurge` of 25% is rounded up.
    pub fn may_start(self) -> usize {
        match self.0 {
            // A DaemonSet's `maxSurge` does not cover nodes whose old pod has been ready for less than the trial's
            // `minReadySeconds`.
            Strategy::SurgingDaemon => self.1,
            _ if self.surges() => self.1.div_ceil(4),
            _ => 1,
        }
    }

    pub fn manifest(self, pod: &PodSpec) -> Value {
        let spec = match self.0 {
            Strategy::Default | Strategy::OrderedSet | Strategy::Daemon => json!({}),
            Strategy::Recreate => recreate(),
            Strategy::NoSurge => json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}}),
            Strategy::OnlySurge => json!({"strategy": {"rollingUpdate": {"maxUnavailable": 0}}}),
            Strategy::AllAtOnce => json!({"strategy": {"rollingUpdate": {"maxUnavailable": "100%"}}}),
            Strategy::ParallelSet => json!({"podManagementPolicy": "Parallel"}),
            Strategy::SurgingDaemon => {
                json!({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}})
            }
        };
        let mut workload = App::manifest(self.kind(), pod, self.1);
        merge(&mut workload["spec"], spec);
        workload
    }
}
