//! Counts the requests in the API server's audit log.

use sanity_tests::audit::{Mark, Request};
use sanity_tests::{Namespace, driver};

use crate::table::Figure;

/// What the log has since a mark.
#[derive(Clone)]
pub struct Requests {
    /// All of the driver's, with its own token or a pod's, and kubelet's for Secrets.
    reads: Vec<Request>,
    tokens: usize,
}

impl Requests {
    pub fn since(mark: Mark, namespace: &Namespace) -> Self {
        let by = |user: &str| mark.since(&format!("\"user\":{{\"username\":\"system:{user}"));
        let driver = [driver::NAMESPACE, &namespace.name].map(|namespace| by(&format!("serviceaccount:{namespace}:")));
        let kubelet = by("node:");
        let is_token = |it: &&Request| it.resource == "serviceaccounts/token" && it.uri.contains(&namespace.name);
        let tokens = kubelet.iter().filter(is_token).count();
        let secrets = kubelet.into_iter().filter(|request| request.resource == "secrets");
        Self { reads: driver.concat().into_iter().chain(secrets).collect(), tokens }
    }

    pub fn all(&self) -> Figure {
        Figure::count(self.reads.len())
    }

    /// Without the watches, which the server ends every few minutes whatever happens.
    pub fn but_watches(&self) -> Figure {
        Figure::count(self.reads.iter().filter(|request| request.verb != "watch").count())
    }

    /// Kubelet's, for the namespace's pods.
    pub fn tokens(&self) -> Figure {
        Figure::count(self.tokens)
    }
}
