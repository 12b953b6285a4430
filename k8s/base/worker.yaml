apiVersion: apps/v1
kind: Deployment
metadata:
  name: dq-worker
  labels:
    app.kubernetes.io/name: dq-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: dq-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dq-worker
    spec:
      # --worker-shutdown-timeout, and half a minute to hand back what has not started.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      # A Service named dq-metrics would otherwise set DQ_METRICS_PORT.
      enableServiceLinks: false
      # The pod's first process then reaps the processes that a killed job leaves.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: dq-worker
      containers:
        - name: worker
          image: dq-worker:0.1.0
          command: [dramatiq]
          args:
            - app.tasks
            # Dramatiq's default is a process for each core of the node.
            - --processes=2
            - --threads=8
            # Longer than Dramatiq's default time limit of 10 minutes, so that a stop cuts no job short.
            - --worker-shutdown-timeout=630000
          env:
            - name: DQ_BROKER_URL
              valueFrom:
                secretKeyRef: {name: dq-worker, key: DQ_BROKER_URL}
            - name: DQ_REDIS_URL
              valueFrom:
                secretKeyRef: {name: dq-worker, key: DQ_REDIS_URL, optional: true}
            - name: DQ_METRICS_HOST
              value: 0.0.0.0
            - name: DQ_METRICS_PORT
              value: "9192"
          ports:
            - name: metrics
              containerPort: 9192
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          # Patient, since a job that holds the GIL keeps its process from answering.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          # Stops a rollout whose workers cannot reach Redis or the broker.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          # No CPU limit: a throttled worker renews its leases late.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The worker's processes share their metrics here.
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
