apiVersion: apps/v1
kind: Deployment
metadata:
  name: dq-console
  labels:
    app.kubernetes.io/name: dq-console
spec:
  # Each replica reads Redis for itself.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dq-console
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dq-console
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: console
          image: dq-worker:0.1.0
          command: [dqm]
          # It is read-only until you add --allow-changes, and hides job arguments until you add --show-arguments.
          args: [web, --host=0.0.0.0, --port=9193]
          env:
            - name: DQ_BROKER_URL
              valueFrom:
                secretKeyRef: {name: dq-worker, key: DQ_BROKER_URL}
            - name: DQ_REDIS_URL
              valueFrom:
                secretKeyRef: {name: dq-worker, key: DQ_REDIS_URL, optional: true}
            - name: DQ_WEB_PASSWORD
              valueFrom:
                secretKeyRef: {name: dq-console, key: DQ_WEB_PASSWORD}
          ports:
            - name: http
              containerPort: 9193
          # Every page needs the password, and the console must stay up to say that Redis is away.
          readinessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
