# For `promtool test rules`. Each alert fires for one board and not for its neighbour.
rule_files: [../../deploy/monitoring/ranon-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="ranon", instance="dead"}', values: 0x30}
      - {series: 'up{job="ranon", instance="alive"}', values: 1x30}
      - {series: 'up{job="other", instance="other"}', values: 0x30}
      - {series: 'ranon_board_up{board="off"}', values: 0x30}
      - {series: 'ranon_board_up{board="rebooting"}', values: 1x17 0x3}
      - {series: 'ranon_board_up{board="loose"}', values: 1 0 1 0 1 0 1 0 1x20}
      - {series: 'ranon_temperature_celsius{board="hot", sensor="a"}', values: 95x30}
      - {series: 'ranon_temperature_celsius{board="hot", sensor="b"}', values: 93x30}
      - {series: 'ranon_temperature_celsius{board="warm", sensor="a"}', values: 80x30}
      - {series: 'ranon_memory_available_bytes{board="full"}', values: 2x30}
      - {series: 'ranon_memory_size_bytes{board="full"}', values: 100x30}
      - {series: 'ranon_memory_available_bytes{board="roomy"}', values: 20x30}
      - {series: 'ranon_memory_size_bytes{board="roomy"}', values: 100x30}
      - {series: 'ranon_sensor_up{board="broken", sensor="s", device="dla0"}', values: 1 0x30}
      - {series: 'ranon_sensor_up{board="no-root", sensor="s", device="dla0"}', values: 0x30}
      - {series: 'ranon_board_held_seconds{board="forgotten"}', values: 90000x30}
      - {series: 'ranon_board_held_seconds{board="in-use"}', values: 600x30}
    promql_expr_test:
      - expr: count by (alertname, board, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RanonExporterDown", instance="dead"}', value: 1}
          - {labels: '{alertname="RanonBoardDown", board="off"}', value: 1}
          - {labels: '{alertname="RanonBoardFlapping", board="loose"}', value: 1}
          - {labels: '{alertname="RanonBoardHot", board="hot"}', value: 1}
          - {labels: '{alertname="RanonMemoryLow", board="full"}', value: 1}
          - {labels: '{alertname="RanonSensorLost", board="broken"}', value: 1}
          - {labels: '{alertname="RanonBoardHeldLong", board="forgotten"}', value: 1}
