//! The same pod, run twice: once with kubelet serving its built-in volumes, and once with the driver serving them
//! through `from`.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sanity_tests::*;

use super::view::{self, View};

pub struct Twins {
    pub kubelet: Pod,
    pub driver: Pod,
}

impl Twins {
    /// Creates both pods, and does not wait. `volumes` has the name and the refresh mode of each volume that the driver
    /// is to serve.
    pub fn start<'a>(ns: &Namespace, spec: &PodSpec, volumes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let adopt = |spec: PodSpec, (name, refresh)| spec.behind_from(name, &[("refresh", refresh)]);
        let adopted = volumes.into_iter().fold(spec.clone(), adopt);
        Self { kubelet: ns.start(&spec.clone().named("by-kubelet")), driver: ns.start(&adopted.named("by-driver")) }
    }

    pub fn both(&self) -> [&Pod; 2] {
        [&self.kubelet, &self.driver]
    }

    /// Waits for a condition. Meanwhile it prompts kubelet to sync the pod that kubelet serves, which would otherwise
    /// happen only once a minute.
    #[track_caller]
    pub fn until<E: Display>(&self, what: &str, mut condition: impl FnMut() -> Result<(), E>) {
        let mut last_sync = Instant::now();
        eventually(what, || {
            if last_sync.elapsed() > Duration::from_secs(2) {
                self.kubelet.republish();
                last_sync = Instant::now();
            }
            condition()
        });
    }

    /// Waits until `main` sees the same files at `path` in both pods, and returns them.
    #[track_caller]
    pub fn agree_on(&self, path: &str) -> View {
        let views = || self.both().map(|pod| view::of(pod, &pod.main().path(path), None));
        let mut agreed = View::new();
        self.until(&format!("both pods have the same at {path}"), || {
            let [kubelet, driver] = views();
            view::compare(&kubelet, &driver).map(|()| agreed = driver)
        });
        agreed
    }

    /// A volume as it is on the node, in each pod.
    pub fn on_node(&self, volume: &str) -> [View; 2] {
        let plugins = ["secret", "configmap", "downward-api", "projected"];
        let places =
            plugins.map(|plugin| self.kubelet.directory().join(format!("volumes/kubernetes.io~{plugin}/{volume}")));
        let own: PathBuf = places.into_iter().find(|path| path.exists()).expect("kubelet's volume");
        [view::of(&self.kubelet, &own, None), view::of(&self.driver, &self.driver.target(volume).path(""), None)]
    }
}
