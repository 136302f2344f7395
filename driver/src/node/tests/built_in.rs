//! Volumes whose files come from one of their pod's built-in volumes.

use downward_csi_model::DRIVER_NAME;
use downward_csi_model::policy::Policy;
use downward_csi_model::protocol::Reason;
use serde_json::{Value, json};

use super::rig::{Node, Volume, db, seconds};
use crate::fake_api::Role;
use crate::kube::NodeIdentity;
use crate::volumes::{Error, State};

const FROM: (&str, &str) = ("from", "src");
const LIVE: (&str, &str) = ("refresh", "live");

fn secret() -> Value {
    json!({"secret": {"secretName": "db", "optional": true}})
}

fn downward(field: &str, selector: Value) -> Value {
    json!({"downwardAPI": {"items": [{"path": "f", field: selector}]}})
}

impl Node {
    /// Creates a pod with the built-in volume `src`, and one container that mounts the driver's volume. `edit` is
    /// applied to the pod's spec last.
    pub fn pod_with(&self, name: &str, attributes: &[(&str, &str)], mut source: Value, edit: fn(&mut Value)) -> Volume {
        let volume = self.pod(name, attributes);
        source["name"] = "src".into();
        let csi = json!({"driver": DRIVER_NAME, "volumeAttributes": Value::from_iter(attributes.iter().copied())});
        self.world.lock().edit_pod(name, |pod| {
            pod["spec"]["volumes"] = json!([source, {"name": "v", "csi": csi}]);
            pod["spec"]["containers"] = json!([{"name": "main", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]);
            edit(&mut pod["spec"]);
        });
        volume
    }

    /// Publishes the volume after the watch has had time to deliver the pod's volumes, which a real pod has from the
    /// start.
    async fn publish_settled(&self, volume: &Volume) -> Result<(), Error> {
        seconds(3).await;
        let published = self.publish(volume).await;
        seconds(3).await;
        published
    }

    fn revoke(&self) {
        self.world.lock().roles.values_mut().for_each(|role| *role = Role::Revoked);
    }
}

fn sub_path(spec: &mut Value) {
    spec["containers"][0]["volumeMounts"][0]["subPath"] = "a".into();
}

#[tokio::test(start_paused = true)]
async fn only_a_change_that_a_downward_source_shows_wakes_its_volume() {
    let node = Node::new();
    let source = downward("fieldRef", json!({"fieldPath": "metadata.annotations['shown']"}));
    let volume = node.pod_with("pod", &[FROM], source, |_| ());
    node.publish_settled(&volume).await.unwrap();
    for (map, key, installs) in [("labels", "shown", 1), ("annotations", "other", 1), ("annotations", "shown", 2)] {
        node.world.lock().edit_pod("pod", |pod| pod["metadata"][map][key] = "new".into());
        seconds(2).await;
        assert_eq!(node.installs(), installs, "{map} {key}");
    }
    assert_eq!(node.text(&volume, "f"), "new");
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_not_set_follows_what_the_node_can_allocate() {
    let node = Node::new();
    let source = downward("resourceFieldRef", json!({"containerName": "main", "resource": "limits.cpu"}));
    let volume = node.pod_with("pod", &[FROM], source, |_| ());
    node.publish_settled(&volume).await.unwrap();
    for (cpu, expected) in [("3500m", "4"), ("8", "8")] {
        node.world.lock().set_allocatable(json!({"cpu": cpu, "memory": "not a quantity"}));
        seconds(2).await;
        assert_eq!(node.text(&volume, "f"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_cannot_be_served_is_refused_at_once() {
    let node = Node::new();
    let unusable = node.pod_with("unusable", &[FROM], json!({"emptyDir": {}}), |_| ());
    let tokenless = node.pod_with("tokenless", &[FROM], secret(), |_| ()).without_token();
    for (volume, words) in [(unusable, "emptyDir"), (tokenless, "nodeIdentity")] {
        let error = node.publish_settled(&volume).await.unwrap_err();
        assert!(matches!(&error, Error::Precondition(cause) if cause.contains(words)), "{error}");
    }
    let name = downward("fieldRef", json!({"fieldPath": "metadata.name"}));
    node.publish_settled(&node.pod_with("needs-none", &[FROM], name, |_| ()).without_token()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_node_reads_only_what_no_attribute_names() {
    let node = Node::with(Policy::default(), NodeIdentity::On);
    let adopted = node.pod_with("adopted", &[FROM], secret(), |_| ()).without_token();
    let both = node.pod_with("both", &[FROM, ("secrets", "db")], secret(), |_| ());
    node.revoke();
    node.publish_settled(&adopted).await.unwrap();
    assert_eq!(node.text(&adopted, "a"), "v1");
    let error = node.publish_settled(&both).await.unwrap_err();
    assert!(error.to_string().contains("service account \"web\" is forbidden"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_volume_waits_for_kubelet_only_if_it_needs_the_pods_token() {
    for (identity, expected) in [(NodeIdentity::Off, "v1"), (NodeIdentity::On, "v2")] {
        let node = Node::with(Policy::default(), identity);
        let labels = downward("fieldRef", json!({"fieldPath": "metadata.labels['a']"}));
        let volumes = [("secret", secret()), ("labels", labels)]
            .map(|(name, source)| node.pod_with(name, &[FROM], source, |_| ()));
        for volume in &volumes {
            node.publish_settled(volume).await.unwrap();
        }
        let node = node.restart().await;
        node.world.lock().put(&db(), "v2", "");
        node.world.lock().edit_pod("labels", |pod| pod["metadata"]["labels"]["a"] = "v2".into());
        seconds(5).await;
        assert_eq!([node.text(&volumes[0], "a"), node.text(&volumes[1], "f")], [expected, "v2"]);
        assert!(node.states().iter().all(|(_, reason): &(State, Option<Reason>)| reason.is_none()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_directory_at_a_sub_path_outlasts_a_restart_and_the_pod_is_told_of_the_file() {
    let node = Node::new();
    node.world.lock().delete(&db());
    let volume = node.pod_with("pod", &[FROM], secret(), sub_path);
    node.publish_settled(&volume).await.unwrap();
    let node = node.restart().await;
    node.world.lock().put(&db(), "v2", "");
    node.publish_settled(&volume).await.unwrap();
    node.world.lock().put(&db(), "v3", "");
    seconds(2).await;

    assert_eq!(node.text(&volume, "b"), "v3");
    let tree = node.store.0.lock().mounted[&volume.target].tree.clone();
    assert!(tree.directories.contains("a") && !tree.files.contains_key("a"), "{tree:?}");
    assert_eq!(node.events("reason"), ["SubPathIsDirectory"]);
}

#[tokio::test(start_paused = true)]
async fn volumes_share_only_if_nothing_can_ever_set_them_apart() {
    type Edit = fn(&mut Value);
    let same: Edit = |_| ();
    let user: Edit = |spec| spec["securityContext"] = json!({"runAsUser": 7});
    let nested: Edit = |spec| {
        spec["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "src", "mountPath": "/v/in"}));
    };
    let name = downward("fieldRef", json!({"fieldPath": "metadata.labels"}));
    // Each row has two pods' attributes and source, an edit to the second pod, and whether the pods share.
    let rows: [(&[_], Value, Edit, bool); 10] = [
        (&[FROM, LIVE], secret(), same, true),
        (&[FROM, LIVE], secret(), user, true),
        (&[FROM, LIVE, ("mode", "0400")], secret(), user, false),
        (&[FROM, LIVE], secret(), nested, false),
        (&[FROM, LIVE], secret(), sub_path, false),
        (&[FROM, LIVE], secret(), |spec| spec["volumes"][0]["secret"]["optional"] = false.into(), false),
        (&[FROM, LIVE], name, same, false),
        (&[FROM, LIVE, ("shared", "false")], secret(), same, false),
        (&[LIVE, ("secrets", "db")], secret(), same, true),
        (&[LIVE, ("secrets", "db"), ("shared", "false")], secret(), same, false),
    ];
    for (row, (attributes, source, edit, shares)) in rows.into_iter().enumerate() {
        let node = Node::new();
        node.publish_settled(&node.pod_with("a", attributes, source.clone(), same)).await.unwrap();
        node.publish_settled(&node.pod_with("b", attributes, source, edit)).await.unwrap();
        let groups: Vec<_> = node.store.0.lock().placed.values().map(|(_, group)| *group).collect();
        assert_eq!(groups[0].is_some() && groups[0] == groups[1], shares, "row {row}");
    }
    for (shared, shares) in [("true", true), ("false", false)] {
        let node = Node::new();
        for name in ["a", "b"] {
            node.publish_settled(&node.pod_with(name, &[FROM, ("shared", shared)], secret(), same)).await.unwrap();
        }
        let pools: Vec<_> = node.store.0.lock().placed.values().map(|(pool, _)| *pool).collect();
        assert_eq!(pools[0] == pools[1], shares);
    }
}
