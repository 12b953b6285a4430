# The dashboards as a ConfigMap, with the label that Grafana's sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: dq-dashboards
    files:
      - dq-overview.json=dashboards/overview.json
      - dq-actor.json=dashboards/actor.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
