//! The CSI and kubelet registration messages, with their clients and servers.

pub mod csi {
    tonic::include_proto!("csi.v1");

    /// Leaves out the context and the secrets, either of which holds the pod's token.
    impl std::fmt::Debug for NodePublishVolumeRequest {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("NodePublishVolumeRequest")
                .field("volume_id", &self.volume_id)
                .field("target_path", &self.target_path)
                .finish_non_exhaustive()
        }
    }
}

pub mod registration {
    tonic::include_proto!("pluginregistration");
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_publish_request_prints_no_token() {
        let tokens = [("csi.storage.k8s.io/serviceAccount.tokens".to_owned(), "MARKER".to_owned())];
        let request = super::csi::NodePublishVolumeRequest {
            volume_id: "csi-1".into(),
            volume_context: tokens.clone().into(),
            secrets: tokens.into(),
            ..Default::default()
        };
        let printed = format!("{request:?}");
        assert!(printed.contains("csi-1") && !printed.contains("MARKER"), "{printed}");
    }
}
