# A whole configuration. If you have one already, add these two entries to it.
rule_files:
  - ranon-alerts.yml

scrape_configs:
  # One target serves every board. The label `board` tells them apart.
  - job_name: ranon
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9753"]
