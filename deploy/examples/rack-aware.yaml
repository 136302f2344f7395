# A node's zone and region, in the formats that Kafka and CockroachDB read. This pod only prints the two files:
#   Kafka        mount server.properties where the broker reads its configuration
#   CockroachDB  cockroach start --locality-file /config/locality
#
# The pod waits until its node has a zone and a region, so the database never places replicas by an empty value. To use
# a label of your own, such as example.com/rack, have it added to the chart's topology.extraLabels.
apiVersion: v1
kind: Pod
metadata:
  name: rack-aware
  labels:
    app: rack-aware
spec:
  automountServiceAccountToken: false
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -ec, "cat /config/server.properties /config/locality; echo; trap exit TERM; sleep 2147483647 & wait"]
      volumeMounts:
        - name: config
          mountPath: /config
  volumes:
    - name: config
      csi:
        driver: downward.csi
        readOnly: true
        volumeAttributes:
          files: |
            - path: server.properties
              content: |
                broker.rack=${label:zone}
                replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
            - path: locality
              content: region=${label:region},zone=${label:zone}
