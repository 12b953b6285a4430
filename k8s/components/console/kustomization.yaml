# The web console. It needs a Secret named dq-console with DQ_WEB_PASSWORD, and an image with the extra `web`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - server.yaml
  - network.yaml
