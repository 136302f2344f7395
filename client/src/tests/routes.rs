use downward_csi_model::spec::Refresh;

use super::*;

fn routes(object: &str, pod: &Value) -> Vec<Route> {
    rows_for(object, pod, &Answers::new()).into_iter().filter_map(|row| row.route).collect()
}

fn v() -> String {
    "v".to_owned()
}

/// Asserts that the pod uses the Secret `db` by this route alone, and uses neither another Secret nor a ConfigMap named
/// `db`.
#[track_caller]
fn assert_only(pod: &Value, route: Route) {
    assert_eq!(routes("secret/db", pod), [route], "{pod}");
    assert_eq!(routes("secret/other", pod), [], "{pod}");
    assert_eq!(routes("cm/db", pod), [], "{pod}");
}

#[test]
fn a_volume_of_the_driver_names_an_object_directly_or_through_a_built_in_volume() {
    let source = json!({"name": "source", "secret": {"secretName": "db"}});
    let projected = json!({"name": "projected", "projected": {"sources": [{"secret": {"name": "db"}}]}});
    let mut adopted = driver_volume(json!({"from": "source"}));
    adopted["name"] = "adopted".into();
    for attributes in [
        json!({"secrets": "tls, db?"}),
        json!({"Secrets": " db "}),
        json!({"secrets": "db", "topology": "example.com/rack"}),
        json!({"files": "- {path: url, content: 'x${secret:db/password}'}"}),
        json!({"from": "source"}),
        json!({"from": "projected"}),
        json!({"from": "adopted"}),
        json!({"files": "- {path: dir, volume: source}"}),
        json!({"files": "- {path: url, content: '${volume:source/password}'}"}),
    ] {
        let pod = pod(json!([driver_volume(attributes), source, projected, adopted]));
        assert_only(&pod, Route::Driver { volume: v() });
        assert_eq!(rows(&pod, &Answers::new())[0].refresh, Some(Refresh::OnRestart));
    }
    let pod = pod(json!([driver_volume(json!({"configMaps": "db", "refresh": "never"}))]));
    assert_eq!(rows_for("cm/db", &pod, &Answers::new())[0].refresh, Some(Refresh::Never));
}

#[test]
fn a_volume_that_cannot_be_read_may_use_anything_once_its_pod_has_started() {
    let mut pod = pod(json!([driver_volume(json!({"ofALaterRelease": "x"}))]));
    assert_eq!(routes("secret/db", &pod), [Route::Driver { volume: v() }]);
    pod["status"] = json!({"phase": "Pending", "containerStatuses": [{"name": "main", "state": {"waiting": {}}}]});
    assert_eq!(routes("secret/db", &pod), []);
}

#[test]
fn a_built_in_volume_counts_whole_or_by_sub_path_and_only_where_it_is_mounted() {
    let with_token = json!({"sources": [{"serviceAccountToken": {"path": "token"}}, {"secret": {"name": "db"}}]});
    for volume in [json!({"name": "v", "secret": {"secretName": "db"}}), json!({"name": "v", "projected": with_token})]
    {
        let mut pod = pod(json!([volume]));
        assert_only(&pod, Route::BuiltIn { volume: v() });
        for field in ["subPath", "subPathExpr"] {
            pod["spec"]["containers"][0]["volumeMounts"] =
                json!([{"name": "v", field: "a"}, {"name": "v", field: "b"}]);
            assert_only(&pod, Route::BuiltInSubPath { volume: v() });
        }
        pod["spec"]["containers"][0]["volumeMounts"] = json!([]);
        assert_eq!(routes("secret/db", &pod), []);
    }
    for source in [
        json!({"name": "v", "configMap": {"name": "db"}}),
        json!({"name": "v", "projected": {"sources": [{"configMap": {"name": "db"}}]}}),
    ] {
        assert_eq!(routes("cm/db", &pod(json!([source]))), [Route::BuiltIn { volume: v() }]);
        assert_eq!(routes("secret/db", &pod(json!([source]))), []);
    }
}

#[test]
fn variables_and_image_pull_secrets_count() {
    assert_only(&pod_with_env(), Route::Env);

    let mut from = pod(json!([]));
    from["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
    assert_only(&from, Route::EnvFrom);

    let mut pulls = pod(json!([]));
    pulls["spec"]["imagePullSecrets"] = json!([{"name": "db"}]);
    assert_only(&pulls, Route::ImagePullSecrets);

    let mut both = pod(json!([]));
    both["spec"]["containers"][0]["env"] = json!([{"value": "x"}, {"valueFrom": {"configMapKeyRef": {"name": "db"}}}]);
    both["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "db"}}]);
    assert_eq!(routes("cm/db", &both), [Route::Env, Route::EnvFrom]);
    assert_eq!(routes("secret/db", &both), []);
}

#[test]
fn the_credentials_of_other_volumes_count() {
    let kinds = ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"];
    let by_reference = kinds.map(|kind| json!({"name": "v", kind: {"secretRef": {"name": "db"}}}));
    for volume in by_reference.into_iter().chain([
        json!({"name": "v", "azureFile": {"secretName": "db"}}),
        json!({"name": "v", "csi": {"driver": "example.com", "nodePublishSecretRef": {"name": "db"}}}),
    ]) {
        assert_only(&pod(json!([volume])), Route::SecretRef { volume: v() });
    }
}

#[test]
fn a_container_counts_until_it_has_exited_for_good_and_an_init_container_even_then() {
    let rules = json!({"restartPolicy": "Never", "restartPolicyRules": [{"action": "Restart"}]});
    for (list, pod_policy, own_fields, exit_code, counts) in [
        ("containers", "Always", json!({}), 0, true),
        ("containers", "OnFailure", json!({}), 1, true),
        ("containers", "OnFailure", json!({}), 0, false),
        ("containers", "Never", json!({}), 1, false),
        ("containers", "Always", json!({"restartPolicy": "Never"}), 1, false),
        ("containers", "Never", rules, 1, true),
        ("initContainers", "Always", json!({}), 0, true),
        ("initContainers", "Always", json!({}), 1, true),
        ("initContainers", "Never", json!({"restartPolicy": "Always"}), 0, true),
        ("ephemeralContainers", "Always", json!({}), 1, false),
    ] {
        let mut container = own_fields;
        container["name"] = "it".into();
        container["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
        let mut pod = json!({"spec": {"restartPolicy": pod_policy, list: [container]}});
        assert_eq!(routes("secret/db", &pod), [Route::EnvFrom], "it has yet to run: {pod}");
        let statuses = format!("{}Statuses", list.trim_end_matches('s'));
        pod["status"][statuses] = json!([{"name": "it", "state": {"terminated": {"exitCode": exit_code}}}]);
        assert_eq!(routes("secret/db", &pod).len(), usize::from(counts), "{pod}");
    }
}

#[test]
fn a_finished_init_container_has_no_row_only_if_reloads_lists_it_by_name() {
    let mut pod = pod(json!([]));
    pod["spec"]["initContainers"] = json!([{"name": "wait", "envFrom": [{"secretRef": {"name": "db"}}]}]);
    pod["status"]["initContainerStatuses"] = json!([{"name": "wait", "state": {"terminated": {"exitCode": 0}}}]);
    for (listed, count) in
        [("main", 1), ("waiter", 1), ("*", 1), ("*, wait", 0), (" main  Wait\n", 0), (r#"["wait"]"#, 0)]
    {
        pod["metadata"]["annotations"] = json!({"downward.csi/reloads": listed});
        assert_eq!(routes("secret/db", &pod).len(), count, "{listed}");
    }
}

#[test]
fn a_pod_counts_while_it_terminates_and_not_once_it_has_finished() {
    let mut pod = pod_with_env();
    pod["metadata"]["deletionTimestamp"] = AFTER.into();
    assert_only(&pod, Route::Env);
    for phase in ["Succeeded", "Failed"] {
        pod["status"]["phase"] = phase.into();
        assert_eq!(routes("secret/db", &pod), []);
    }
}
