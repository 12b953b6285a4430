apiVersion: 1
providers:
  - name: dq-middleware
    type: file
    folder: Dramatiq
    options:
      path: /etc/grafana/dashboards
