# One Redis with no password and no replica, for a trial. It also makes the workers' Secret.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - server.yaml
  - network.yaml
secretGenerator:
  - name: dq-worker
    literals:
      - DQ_BROKER_URL=redis://dq-redis:6379/0
      - DQ_REDIS_URL=redis://dq-redis:6379/0
    options:
      disableNameSuffixHash: true
