apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dq-worker
spec:
  maxUnavailable: 1
  # Workers are unready while Redis is away, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: dq-worker
