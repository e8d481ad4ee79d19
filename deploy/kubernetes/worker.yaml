apiVersion: apps/v1
kind: Deployment
metadata:
  name: tracejudge-worker
  labels: {app.kubernetes.io/name: tracejudge, app.kubernetes.io/component: worker}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: tracejudge, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tracejudge, app.kubernetes.io/component: worker}
    spec:
      # After SIGTERM a process needs up to 45 s to finish its work.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: registry.example.com/tracejudge:VERSION
          args: [serve, --role, worker, --health, "0.0.0.0:8319", --config, /etc/tracejudge/tracejudge.yaml]
          envFrom:
            - secretRef: {name: tracejudge}
          ports:
            - {name: health, containerPort: 8319}
          # The port opens after any migration, which may take minutes on a large database.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 720
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          # A worker uses at most one core, and about 340 MB with 1,000 calls in flight.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tracejudge, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: tracejudge}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
