//! A Deployment that takes its variables from the Secret `db`, and the times at which its state changes.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use sanity_tests::{Namespace, PodSpec, Value, api, eventually, json, patience};

pub struct Deployment<'a> {
    namespace: &'a Namespace,
    name: String,
    replicas: usize,
    /// Each state of the Deployment, with the time at which a watch delivered it.
    states: mpsc::Receiver<(Instant, Value)>,
}

impl<'a> Deployment<'a> {
    /// Creates the Deployment, and waits until its pods are available.
    pub fn start(namespace: &'a Namespace, name: &str, replicas: usize) -> Self {
        let pod = PodSpec::new(name).with_container(json!({"envFrom": [{"secretRef": {"name": "db"}}]}));
        let mut object = pod.workload("Deployment");
        object["spec"]["replicas"] = replicas.into();
        namespace.create(&object);
        let (mut events, (sender, states)) =
            (api::watch(&namespace.path("apps/v1", "deployments"), name), mpsc::channel());
        thread::spawn(move || events.try_for_each(|mut event| sender.send((Instant::now(), event["object"].take()))));
        let deployment = Self { namespace, name: name.to_owned(), replicas, states };
        deployment.settle();
        deployment
    }

    fn path(&self) -> String {
        self.namespace.path("apps/v1", &format!("deployments/{}", self.name))
    }

    /// Returns the time of the next state for which `holds` is true.
    pub fn until(&self, holds: impl Fn(&Value) -> bool) -> Instant {
        let mut states = std::iter::repeat_with(|| self.states.recv_timeout(patience()).expect("a watch event"));
        states.find(|(_, state)| holds(state)).expect("an endless sequence").0
    }

    /// Returns the time of the next change of the Deployment's spec.
    pub fn next_spec(&self) -> Instant {
        self.until(|state| state["metadata"]["generation"] != state["status"]["observedGeneration"])
    }

    /// Does what `kubectl rollout restart` does, and returns the time until `kubectl rollout status` would end.
    pub fn time_restart(&self) -> Duration {
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": jiff::Timestamp::now().to_string()});
        let sent = Instant::now();
        api::patch(&self.path(), &json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
        self.next_spec();
        let ended = self.until(|state| {
            let counts = ["replicas", "updatedReplicas", "availableReplicas"].map(|count| &state["status"][count]);
            state["metadata"]["generation"] == state["status"]["observedGeneration"] && counts == [self.replicas; 3]
        });
        self.settle();
        ended - sent
    }

    /// Waits until the old pods have gone and the new ones are available, and forgets the states so far.
    pub fn settle(&self) {
        let pods = self.namespace.path("v1", &format!("pods?labelSelector=app%3D{}", self.name));
        eventually("only the new pods are left", || {
            api::list(&pods).len() == self.replicas
                && api::get(&self.path())["status"]["availableReplicas"] == self.replicas
        });
        thread::sleep(crate::rotation::PAUSE);
        self.states.try_iter().for_each(drop);
    }
}
