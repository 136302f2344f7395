//! Stops the driver of one node without affecting the other node's driver.

use nix::sys::signal::Signal;
use sanity_tests::node::Outage;
use sanity_tests::*;

/// Kills the node's driver, and keeps it down until the result is dropped.
///
/// A change to the DaemonSet would restart the other node's driver too. So this gives the one pod an image whose name
/// is not valid, which kubelet does not even try to pull.
pub fn hold(node: Node) -> Outage {
    let pod = driver::pod_on(node);
    let running = pod.main();
    let image = pod.object()["spec"]["containers"][0]["image"].take();
    let path = pod.path();
    let set_image = move |image: Value| {
        let mut containers = api::get(&path)["spec"]["containers"].take();
        containers[0]["image"] = image;
        api::patch(&path, &json!({"spec": {"containers": containers}}));
    };
    // Stop the driver first, so that it cannot act on the SIGTERM that follows the change of image.
    node::signal(running.pid, Signal::SIGSTOP);
    set_image("NO-SUCH-IMAGE".into());
    running.kill();
    Outage::until_dropped(move || {
        set_image(image);
        wait_until_ready(node);
    })
}

/// Waits until the node's driver says that it is ready. Kubelet would take seconds more to notice.
pub fn wait_until_ready(node: Node) {
    let mut last_sync = std::time::Instant::now();
    eventually("the driver is ready", || {
        let pod = driver::pod_on(node);
        // After a back-off, kubelet would not look at the pod again for 10 s or more.
        if last_sync.elapsed().as_millis() > 1000 {
            pod.republish();
            last_sync = std::time::Instant::now();
        }
        let object = pod.object();
        let port = &object["spec"]["containers"][0]["ports"][0]["containerPort"];
        let address = format!("{}:{port}", object["status"]["podIP"].as_str()?);
        let is_ready = object["status"]["phase"] == "Running" && node::http_get(&address, "/readyz").ok()?.1 == "ok\n";
        is_ready.then_some(())
    });
}
