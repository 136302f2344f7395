# Each pod of a DaemonSet creates a ConfigMap for its node, owned by the DaemonSet. The ConfigMap outlives the pod and
# is garbage-collected with the DaemonSet. The pod needs no permission to read its own Pod or its DaemonSet.
#
# The volume uses ${top:...}, the topmost owner, so it also works for a Deployment. In a Deployment's pod,
# ${controller:...} is a ReplicaSet, which is deleted a few rollouts later together with the objects that it owns.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-report
---
# This Role lets the pod create its ConfigMap. The volume itself needs no Role.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-report
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-report
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-report
subjects:
  - kind: ServiceAccount
    name: node-report
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-report
spec:
  selector:
    matchLabels:
      app: node-report
  template:
    metadata:
      labels:
        app: node-report
    spec:
      serviceAccountName: node-report
      containers:
        - name: main
          image: curlimages/curl:8.11.1
          command:
            - sh
            - -ec
            - |
              account=/var/run/secrets/kubernetes.io/serviceaccount
              code=$(echo "Authorization: Bearer $(cat $account/token)" |
                curl -sS -o /dev/null -w '%{http_code}' --cacert $account/ca.crt -H @- --json @/context/report.json \
                  "https://kubernetes.default.svc/api/v1/namespaces/$(cat $account/namespace)/configmaps")
              echo "the API server answered $code"
              # The status 409 means that an earlier pod on this node has created the ConfigMap.
              [ "$code" = 201 ] || [ "$code" = 409 ]
              trap exit TERM; sleep 2147483647 & wait
          volumeMounts:
            - name: context
              mountPath: /context
      volumes:
        - name: context
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              files: |
                - path: report.json
                  content: |
                    {
                      "metadata": {
                        "name": "report-${node:name}",
                        "ownerReferences": [{
                          "apiVersion": ${top:apiVersion|json},
                          "kind": ${top:kind|json},
                          "name": ${top:name|json},
                          "uid": ${top:uid|json}
                        }]
                      },
                      "data": {"zone": ${label:zone:-unknown|json}}
                    }
