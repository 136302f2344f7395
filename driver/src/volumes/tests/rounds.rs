//! Volumes that one change wakes together.

use std::time::Duration;

use futures::FutureExt;

use super::node::{Node, Volume, db, seconds};
use crate::volumes::context::FILE_WORK;

/// The text is made by each rendering, so its address tells which one a volume has.
const COMPOSED: (&str, &str) = ("files", "[{path: f, content: 'is ${secret:db/a}'}]");

impl Node {
    /// Keeps the namespace's threads busy, as a long queue would, until the volumes have heard of the new value and
    /// `meanwhile` has run.
    async fn rotate_behind_a_queue<T>(&self, value: &str, meanwhile: impl FnOnce() -> T) -> T {
        let block = |_| {
            let (release, blocked) = std::sync::mpsc::channel::<()>();
            assert!(self.volumes.context.threads.run("shop", move || blocked.recv()).now_or_never().is_none());
            release
        };
        let releases: Vec<_> = (0..FILE_WORK.per_namespace).map(block).collect();
        self.world.lock().put(&db(), value, "");
        // A paused clock does not run by itself while a thread is busy.
        for _ in 0..500 {
            tokio::time::advance(Duration::from_millis(10)).await;
        }
        let result = meanwhile();
        drop(releases);
        seconds(5).await;
        result
    }

    fn rendering(&self, volume: &Volume) -> *const u8 {
        self.store.0.lock().mounted[&volume.target].tree.files["f"].content.bytes().as_ptr()
    }
}

#[tokio::test(start_paused = true)]
async fn only_volumes_that_are_alike_share_a_rendering() {
    let node = Node::new();
    let (first, second) = (node.mount("first", &[COMPOSED]).await, node.mount("second", &[COMPOSED]).await);
    let others = [("mode", "0600"), ("shared", "false"), ("owners", "direct")];
    let mut unlike = Vec::new();
    for (name, value) in others {
        unlike.push(node.mount(name, &[COMPOSED, (name, value)]).await);
    }

    node.rotate_behind_a_queue("v2", || ()).await;
    assert_eq!(node.text(&second, "f"), "is v2");
    assert_eq!(node.rendering(&first), node.rendering(&second));
    for volume in &unlike {
        assert_eq!(node.text(volume, "f"), "is v2");
        assert_ne!(node.rendering(volume), node.rendering(&first));
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_that_lasts_gives_no_volume_a_rendering_of_an_earlier_version() {
    let node = Node::new();
    let volumes = [node.mount("a", &[COMPOSED]).await, node.mount("b", &[COMPOSED]).await];
    // Holding the round is like being one more member, which has not had its turn yet.
    let rounds = || node.volumes.context.rounds.open();
    let held = node.rotate_behind_a_queue("v2", rounds).await;
    assert_eq!(held.len(), 1);
    node.rotate_behind_a_queue("v3", || ()).await;
    assert_eq!(volumes.map(|volume| node.text(&volume, "f")), ["is v3", "is v3"]);

    drop(held);
    assert!(rounds().is_empty());
}
