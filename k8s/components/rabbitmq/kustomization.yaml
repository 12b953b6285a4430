# One RabbitMQ with a published password, for a trial. List it after the redis component, which keeps the locks.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - server.yaml
  - network.yaml
secretGenerator:
  - name: dq-worker
    behavior: merge
    literals:
      - DQ_BROKER_URL=amqp://dq:trial-only@dq-rabbitmq:5672/%2F
    options:
      disableNameSuffixHash: true
