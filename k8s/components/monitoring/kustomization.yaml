# Needs the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - pod-monitor.yaml
  - alerts.yaml
  - ../../../grafana
patches:
  # kube-prometheus-stack ignores an object that lacks the name of its Helm release.
  - target:
      group: monitoring.coreos.com
    patch: |-
      - op: add
        path: /metadata/labels
        value:
          release: kube-prometheus-stack
