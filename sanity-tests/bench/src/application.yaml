---
apiVersion: v1
kind: ServiceAccount
metadata: {name: APP, namespace: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: APP, namespace: shop}
data:
  app.conf: |
    SETTINGS
---
apiVersion: v1
kind: Service
metadata: {name: APP, namespace: shop}
spec:
  selector: {app: APP}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: APP
  namespace: shop
  labels: {app: APP}
spec:
  replicas: 3
  selector:
    matchLabels: {app: APP}
  template:
    metadata:
      labels: {app: APP}
    spec:
      serviceAccountName: APP
      containers:
        - name: main
          image: example.com/APP:1.2.3
          ports: [{containerPort: 8080}]
          env:
            # The password changes every month.
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: APP-db, key: password}
          readinessProbe:
            httpGet: {path: /ready, port: 8080}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          volumeMounts:
            - {name: settings, mountPath: /etc/app}
            - {name: tls, mountPath: /etc/tls}
            - {name: context, mountPath: /etc/context}
      volumes:
        - name: settings
          configMap: {name: APP}
        - name: tls
          secret: {secretName: APP-tls, defaultMode: 0440}
        - name: context
          csi:
            driver: downward.csi
            readOnly: true
            volumeAttributes:
              topology: zone
              secrets: APP-db
              files: |
                - path: advertised-address
                  content: ${node:ip}:9092
