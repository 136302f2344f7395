//! An API server that fails, stalls, or changes its answers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::server::{PODS, Reply, SECRET, Server, VALUE, list, pod, secret};

/// A server whose reply at `path` depends on how many requests for it came before.
fn by_count(path: &'static str, reply: fn(usize) -> Reply) -> Server {
    let count = AtomicUsize::new(0);
    Server::start(move |request| (request.uri().path() == path).then(|| reply(count.fetch_add(1, SeqCst))))
}

#[test]
fn only_the_objects_metadata_is_asked_for() {
    let server = Server::start(|request| {
        let accept = request.headers().get("accept").map(|value| value.to_str().unwrap()).unwrap_or_default();
        let wants_data = request.uri().path() == SECRET && !accept.contains("as=PartialObjectMetadata;");
        wants_data.then_some(Reply::Failure(400, "BadRequest", "the data was asked for"))
    });
    assert_eq!(server.run("holders secret/db").code, 1);
}

#[test]
fn no_error_quotes_a_body() {
    let replies: [fn(usize) -> Reply; 3] = [
        |_| Reply::Json(json!({"metadata": VALUE})),
        |_| Reply::Text(200, VALUE.to_owned()),
        |_| Reply::Text(502, VALUE.to_owned()),
    ];
    for (path, reply) in [SECRET, PODS].into_iter().flat_map(|path| replies.map(|reply| (path, reply))) {
        let outcome = by_count(path, reply).run("holders secret/db");
        outcome.assert_not_asked("127.0.0.1");
        assert!(!outcome.err.contains(VALUE), "{outcome:?}");
    }
}

#[test]
fn an_object_that_changes_meanwhile_is_asked_about_again() {
    let settles = by_count(SECRET, |count| secret(count.min(3)));
    assert_eq!(settles.run("holders secret/db -o json").json()["object"]["resourceVersion"], "3");
    by_count(SECRET, secret).run("holders secret/db").assert_not_asked("try again when it has stopped changing");
}

#[test]
fn every_page_of_pods_is_read() {
    let server = Server::start(|request| match request.uri().query().filter(|_| request.uri().path() == PODS)? {
        query if query.contains("continue=next") => Some(list([pod("on-page-two")])),
        query if query.contains("limit=") => Some(Reply::Json(json!({"metadata": {"continue": "next"}, "items": []}))),
        _ => None,
    });
    assert_eq!(server.run("holders secret/db -o json").json()["holders"][0]["pod"], "on-page-two");
}

#[test]
fn nodes_that_never_answer_share_one_time_limit() {
    let server = Server::start(|request| match request.uri().path() {
        PODS => Some(list((0..20).map(|number| {
            let mut pod = pod(&format!("node-{number}"));
            let csi = json!({"driver": "downward.csi", "volumeAttributes": {"secrets": "db"}});
            pod["spec"]["volumes"] = json!([{"name": "v", "csi": csi}]);
            pod["spec"]["containers"] = json!([{"name": "main", "volumeMounts": [{"name": "v"}]}]);
            pod
        }))),
        "/api/v1/namespaces/system/pods" => {
            let mut driver = pod("driver");
            driver["spec"]["nodeName"] = "node-0".into();
            driver["spec"]["containers"][0]["ports"] = json!([{"name": "query", "containerPort": 9809}]);
            Some(list([driver]))
        }
        "/api/v1/namespaces/system/pods/driver/portforward" => Some(Reply::Never),
        _ => None,
    });
    let start = Instant::now();
    let outcome = server.run("holders secret/db --driver-namespace system");
    assert!(start.elapsed() < Duration::from_secs(60), "one after another, they would take 200 s");
    assert_eq!((outcome.code, outcome.out.matches("unknown").count()), (1, 20), "{outcome:?}");
    assert_eq!(outcome.err.matches("gave no answer in 10s").count(), 20, "{outcome:?}");
}

#[test]
fn a_wait_outlasts_a_failure_of_the_api_server() {
    let server = by_count(PODS, |count| match count {
        0 => list([pod("web")]),
        1 => Reply::Failure(500, "InternalError", "etcd is away"),
        _ => list([]),
    });
    let outcome = server.run("holders secret/db --wait");
    assert_eq!((outcome.code, &*outcome.out), (0, "No container in the namespace shop uses secret/db.\n"));
    assert!(outcome.err.contains("waiting: 1 unknown\n") && outcome.err.contains("etcd is away"), "{outcome:?}");
}

#[test]
fn a_wait_that_runs_out_gives_the_last_answer_or_the_last_failure() {
    let outcome = Server::start(|_| None).run("holders secret/db --wait --timeout 1s");
    assert!(outcome.code == 1 && outcome.out.contains("unknown"), "{outcome:?}");
    assert!(outcome.err.contains("gave up waiting after 1s"), "{outcome:?}");

    let fails = |count| if count == 0 { list([pod("web")]) } else { Reply::Failure(401, "Unauthorized", "") };
    by_count(PODS, fails).run("holders secret/db --wait --timeout 5s").assert_not_asked("log in again");
}
