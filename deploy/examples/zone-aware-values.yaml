# Helm values that make a chart's pods aware of their zone, with no other change to the chart. Most charts pass
# podAnnotations on to their pods:
#
#   helm install kafka CHART -f zone-aware-values.yaml
#
# That needs `nodeIdentity: true` in the driver's chart. Without it, on Kubernetes 1.35 or later:
#
#   helm template kafka CHART -f zone-aware-values.yaml | downward-csi convert --refresh none | kubectl apply -f -
#
# Kafka's image takes broker.rack from this variable. A pod waits until its node has a zone.
podAnnotations:
  env.downward.csi/KAFKA_BROKER_RACK: ${label:zone}
