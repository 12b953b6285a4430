# Monitored and scaled workers on your Redis.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dq
resources:
  - ../../base
components:
  - ../../components/monitoring
  - ../../components/keda-redis
images:
  - name: dq-worker
    newName: dq-worker  # your registry and image
    newTag: 0.1.0
