apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: dq-redis
spec:
  serviceName: dq-redis
  selector:
    matchLabels:
      app.kubernetes.io/name: dq-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dq-redis
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: redis:8.2
          # Waiting jobs live in Redis, so it must neither forget them in a restart nor evict them.
          args: [redis-server, --appendonly, "yes", --maxmemory, 256mb, --maxmemory-policy, noeviction]
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 640Mi}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
