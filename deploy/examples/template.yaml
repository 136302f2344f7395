# A configuration file that is filled in with no init container. Without the driver, the pod would need an emptyDir and
# an init container like this:
#
#   initContainers:
#     - command: [sh, -c, "envsubst < /template/application.yml > /config/application.yml"]
#
# The template stays in its ConfigMap. It can refer to the node's topology, and to whatever `uses` lists. The driver
# leaves Spring's own placeholders as they are.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop
data:
  application.yml: |
    server:
      port: ${PORT:8080}
    spring:
      application.name: shop
      datasource:
        url: jdbc:postgresql://db.${label:zone}.example.com/${spring.application.name}
        password: ${secret:shop-db/password|json}
    management.metrics.tags.pod: ${pod:name}
---
apiVersion: v1
kind: Secret
metadata:
  name: shop-db
stringData:
  password: placeholder
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop
automountServiceAccountToken: false
---
apiVersion: v1
kind: Pod
metadata:
  name: template
  labels:
    app: template
  annotations:
    backup.velero.io/backup-volumes-excludes: config
spec:
  serviceAccountName: shop
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -ec, "trap exit TERM; sleep 2147483647 & wait"]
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
            - path: application.yml
              template: ${configMap:shop/application.yml}
              uses: secret:shop-db/password, pod
