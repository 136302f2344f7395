//! Counts the requests in the API server's audit log.

use sanity_tests::audit::{Mark, Request};
use sanity_tests::{Namespace, driver};

use crate::table::Figure;

/// The requests that the audit log has recorded since a mark.
#[derive(Clone)]
pub struct Requests {
    /// All of the driver's requests, with its own token or a pod's, and kubelet's requests for Secrets.
    reads: Vec<Request>,
    tokens: usize,
}

impl Requests {
    pub fn since(mark: Mark, namespace: &Namespace) -> Self {
        let by = |user: &str| mark.since(&format!("\"user\":{{\"username\":\"system:{user}"));
        let accounts = [format!("{}:downward-csi\"", driver::NAMESPACE), format!("{}:", namespace.name)];
        let driver = accounts.map(|account| by(&format!("serviceaccount:{account}")));
        let kubelet = by("node:");
        let is_token = |it: &&Request| it.resource == "serviceaccounts/token" && it.uri.contains(&namespace.name);
        let tokens = kubelet.iter().filter(is_token).count();
        let secrets = kubelet.into_iter().filter(|request| request.resource == "secrets");
        Self { reads: driver.concat().into_iter().chain(secrets).collect(), tokens }
    }

    pub fn all(&self) -> Figure {
        Figure::count(self.reads.len())
    }

    /// How often in an hour each watch of a Secret would be renewed, by the timeout that it asks for. The first figure is
    /// for the driver's watches, and the second for kubelet's.
    pub fn renewals(&self) -> [Vec<f64>; 2] {
        [false, true].map(|of_kubelet| {
            let own = self
                .reads
                .iter()
                .filter(|it| it.resource == "secrets" && it.user.starts_with("system:node:") == of_kubelet);
            let timeouts =
                own.filter_map(|it| it.uri.split(['?', '&']).find_map(|it| it.strip_prefix("timeoutSeconds=")));
            timeouts.map(|seconds| 3600.0 / seconds.parse::<f64>().expect("a number")).collect()
        })
    }

    /// Counts the requests other than watches, which the server ends periodically regardless of activity.
    pub fn but_watches(&self) -> Figure {
        Figure::count(self.reads.iter().filter(|request| request.verb != "watch").count())
    }

    /// Counts kubelet's token requests for the namespace's pods.
    pub fn tokens(&self) -> Figure {
        Figure::count(self.tokens)
    }
}
