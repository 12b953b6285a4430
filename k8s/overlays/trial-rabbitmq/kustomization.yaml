# Workers, and a RabbitMQ and a Redis of their own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dq
resources:
  - ../../base
components:
  - ../../components/redis
  - ../../components/rabbitmq
images:
  - name: dq-worker
    newName: dq-worker  # your registry and image
    newTag: 0.1.0
