//! The driver's metrics, scraped by a real Prometheus, and its logs.

use sanity_tests::*;

/// A namespace with a Secret, both named so that a metric cannot hold the name by chance.
fn namespace() -> Namespace {
    let ns = Namespace::new("private-name");
    ns.put(SECRET, "private-name", &[("key", "v1")]);
    ns.allow(ACCOUNT, SECRET, &["private-name"]);
    ns
}

#[test]
fn prometheus_scrapes_the_driver_and_finds_every_series_that_the_alerts_use() {
    let ns = namespace();
    let pod = ns.run(&PodSpec::new("private-name").volume("v", &[("secrets", "private-name")]));
    ns.put(SECRET, "private-name", &[("key", "v2")]);
    pod.target("v").wait_for("secrets/private-name/key", "v2");

    let Metrics(text) = driver::metrics();
    node::try_run(&["promtool", "check", "metrics"], &text).unwrap();
    assert!(!text.contains("private-name"), "{text}");

    let job = json!({"job_name": "downward-csi", "static_configs": [{"targets": [driver::address()]}]});
    let config = json!({"global": {"scrape_interval": "3s"}, "scrape_configs": [job]});
    let prometheus = Server::start(&config.to_string(), |config, port| {
        let storage = format!("--storage.tsdb.path={config}.data");
        ["prometheus", "--config.file", config, &storage, &format!("--web.listen-address=127.0.0.1:{port}")]
            .map(String::from)
            .into()
    });
    let finds = |query: &str| {
        let answer = node::http_get(&format!("127.0.0.1:{}", prometheus.port), &format!("/api/v1/query?query={query}"));
        answer.is_ok_and(|(_, body)| body.contains("\"value\""))
    };
    eventually("Prometheus has scraped the driver", || finds("up==1"));
    for query in
        ["downward_csi_registered==1", "downward_csi_volumes>0", "downward_csi_refresh_duration_seconds_count>0"]
    {
        assert!(finds(query), "{query}");
    }
    let alerts = std::fs::read_to_string(node::repository().join("deploy/chart/files/alerts.yaml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // The metrics of rollouts are the controller's, and the tests of rollouts look for them.
    let is_drivers = |word: &&str| word.starts_with("downward_csi_") && !word.starts_with("downward_csi_rollout");
    let names: Vec<_> = words.filter(is_drivers).collect();
    assert!(!names.is_empty());
    for name in names {
        assert!(finds(name), "the alerts use {name}, which the driver does not export");
    }
}

/// The namespace is over half its limit, so the second update waits until the first generation has gone.
#[test]
fn the_time_of_a_refresh_includes_its_wait_for_room() {
    let (ns, rig) = (namespace(), Rig::start(&["--max-namespace-bytes=500000"]));
    let put = |letter: &str| ns.put(SECRET, "private-name", &[("key", letter.repeat(100 << 10))]);
    put("a");
    let volume = rig.pod(&ns, "web").volume("v", &[("secrets", "private-name"), ("refresh", "live")]);
    let has = |letter| volume.text("secrets/private-name/key").starts_with(letter);
    rig.publish(&volume);
    put("b");
    eventually("the first update arrives", || has("b"));

    let reads = || rig.metrics().count("api_requests_total", &[("verb", "get"), ("resource", "secrets")]);
    let before = reads();
    put("c");
    eventually("the driver has word of the second", || reads() > before);
    // However slow the machine, the driver has waited for as long as the old value was still there.
    let (told, mut waited) = (std::time::Instant::now(), 0.0);
    eventually("the second update arrives", || {
        let now = told.elapsed().as_secs_f64();
        let is_there = has("c");
        waited = if is_there { waited } else { now };
        is_there
    });
    eventually_eq("both are timed", 2, || rig.metrics().count("refresh_duration_seconds_count", &[]));
    let timed = rig.metrics().sum("refresh_duration_seconds_sum", &[]);
    assert!(timed >= waited, "{timed} s for a wait of {waited} s");
}

#[test]
fn json_logs_name_the_pod_and_the_volume_and_a_republish_adds_none() {
    let (ns, rig) = (namespace(), Rig::start(&["--log-format", "json"]));
    let volume = rig.pod(&ns, "web").volume("context", &[("secrets", "private-name")]);
    rig.publish(&volume);
    let logs = eventually("the publish is logged", || Some(rig.logs()).filter(|logs| logs.contains(&ns.name)));
    for line in logs.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "{line}");
        assert!(!line.contains(&ns.name) || (line.contains("web") && line.contains("context")), "{line}");
    }
    rig.publish(&volume);
    rig.metrics();
    assert_eq!(rig.logs(), logs);
}
