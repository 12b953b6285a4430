global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dq-worker
    # Compose gives the service's name an address for each replica.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9192
        refresh_interval: 10s
    relabel_configs:
      - target_label: namespace
        replacement: dramatiq
