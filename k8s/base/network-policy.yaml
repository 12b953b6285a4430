# Only the namespace `monitoring` reaches a worker. What a worker may reach depends on its jobs, and is left open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dq-worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: dq-worker
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
