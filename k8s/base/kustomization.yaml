# Needs a Secret named dq-worker with DQ_BROKER_URL, and with DQ_REDIS_URL if the broker is RabbitMQ.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
  - disruption-budget.yaml
  - network-policy.yaml
