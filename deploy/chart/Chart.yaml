apiVersion: v2
name: downward-csi
description: A CSI node plugin that serves Secrets, ConfigMaps, owners and topology to pods
type: application
version: 0.4.0
appVersion: 0.4.0
# Older kubelets cannot register the driver. The suffix -0 admits versions such as 1.34.1-gke.100.
kubeVersion: ">=1.29.0-0"
keywords: [csi, downward-api, secrets, topology]
