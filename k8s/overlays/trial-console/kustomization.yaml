# Workers, a Redis of their own, and the console with a published password.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dq
resources:
  - ../../base
components:
  - ../../components/redis
  - ../../components/console
secretGenerator:
  - name: dq-console
    literals:
      - DQ_WEB_PASSWORD=trial-only
patches:
  - target: {kind: Deployment, name: dq-console}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --allow-changes
images:
  - name: dq-worker
    newName: dq-worker  # your registry and image
    newTag: 0.1.0
