apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dq-worker
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dq-worker
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
