apiVersion: v2
name: downward-csi
description: A CSI node plugin that gives a pod its owners, topology, Secrets and ConfigMaps as files
type: application
version: 0.1.0
appVersion: 0.1.0
# Older kubelets cannot register the driver. The suffix admits versions such as 1.34.1-gke.100.
kubeVersion: ">=1.29.0-0"
keywords: [csi, downward-api, secrets, topology]
