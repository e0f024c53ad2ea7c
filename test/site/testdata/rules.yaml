# For promtool test rules. Beside each fault is something like it that must not alert.
rule_files: [../../../packaging/deploy/prometheus-rules.yaml]
tests:
  - name: a wait that cannot end alerts at once, and one that may end alerts later
    interval: 1m
    input_series:
      - { series: 'weft_held_up_ranks{host="a", pid="7", cause="mismatch", awaited_host="b", awaited_rank="37"}', values: 63x10 }
      - { series: 'weft_held_up_ranks{host="c", pid="8", cause="network"}', values: 0x10 }
      - { series: 'weft_held_up_ranks{host="checkpoint", pid="9", cause="idle"}', values: 63 63 63 stale }
    alert_rule_test:
      - alertname: WeftJobStuck
        eval_time: 0m
        exp_alerts:
          - exp_labels: { severity: critical, host: a, pid: 7, cause: mismatch, awaited_host: b, awaited_rank: 37 }
            exp_annotations:
              summary: "A job waits for rank 37 on b (cause: mismatch)"
              description: The standard error of process 7 on a has the report. Or run weft top --job there.
      - { alertname: WeftJobWaiting, eval_time: 2m }
      - alertname: WeftJobWaiting
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, host: c, pid: 8, cause: network }
            exp_annotations:
              summary: "A job waits (cause: network)"
              description: The standard error of process 8 on c has the report. Or run weft top --job there.

  - name: processes
    interval: 1m
    input_series:
      - { series: 'weft_stopped{host="a", pid="7"}', values: 0x20 }
      - { series: 'weft_stopped{host="suspended", pid="7"}', values: 1x20 }
      - { series: 'weft_errors_total{host="a", pid="8"}', values: 0x14 1x5 }
      - { series: 'weft_errors_total{host="long-ago", pid="8"}', values: 0 1x19 }
      - { series: 'weft_slow_rank{host="a", rank="3"}', values: 1x20 }
      - { series: 'weft_slow_rank{host="briefly", rank="4"}', values: 0x14 1x5 }
    alert_rule_test:
      - alertname: WeftProcessNotAnswering
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a, pid: 7 }
            exp_annotations:
              summary: Process 7 on a does not answer
              description: It may be frozen, or out of descriptors. Run weft top there.
      - alertname: WeftNetworkErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a }
            exp_annotations:
              summary: weft has returned errors to NCCL on a
              description: The job's standard error and the event log name the cause.
      - alertname: WeftSlowRank
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a, rank: 3 }
            exp_annotations:
              summary: Rank 3 on a comes late to its collectives
              description: Check the clocks of its GPU and the loading of its data. weft top there shows what it costs.

  - name: a NIC alerts once, however many ranks use it
    interval: 1m
    input_series:
      - { series: 'weft_rail_link_up{host="a", rail="eth0", pid="7"}', values: 1x17 0x2 }
      - { series: 'weft_rail_link_up{host="a", rail="eth0", pid="8"}', values: 1x17 0x2 }
      - { series: 'weft_rail_link_up{host="a", rail="spare", pid="7"}', values: 0x20 }
      - { series: 'weft_sent_bytes_total{host="a", rail="eth0", pid="7"}', values: 0x20 }
      - { series: 'weft_received_bytes_total{host="a", rail="eth0", pid="7"}', values: 1000x20 }
      - { series: 'weft_failovers_total{host="a", rail="eth0", pid="7"}', values: 0x17 1x2 }
      - { series: 'weft_failovers_total{host="a", rail="eth0", pid="8"}', values: 0x17 1x2 }
      - { series: 'weft_failovers_total{host="long-ago", rail="eth0", pid="8"}', values: 0 1x19 }
      - { series: 'weft_slow_link{host="a", rail="eth1"}', values: 1x20 }
      - { series: 'weft_rail_slow_routes{host="a", rail="eth1", pid="7"}', values: 0x20 }
      - { series: 'weft_slow_link{host="b", rail="eth1"}', values: 0x20 }
      - { series: 'weft_rail_slow_routes{host="b", rail="eth1", pid="7"}', values: 2x20 }
      - { series: 'weft_slow_link{host="briefly", rail="eth1"}', values: 0x14 1x5 }
      - { series: 'weft_nic_errors_total{host="a", rail="eth2"}', values: 0+3x20 }
      - { series: 'weft_nic_errors_total{host="one-burst", rail="eth2"}', values: 0x17 500x2 }
    alert_rule_test:
      - alertname: WeftLinkDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, host: a, rail: eth0 }
            exp_annotations: { summary: a eth0 has lost its link, description: &cable Check its cable and its switch port. }
      - alertname: WeftFailover
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a, rail: eth0 }
            exp_annotations:
              summary: Traffic has moved off a eth0
              description: The fault may be at either end. The job's standard error names both.
      - alertname: WeftSlowLink
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a, rail: eth1 }
            exp_annotations: { summary: a eth1 has a slow or lossy link, description: &which-end The fault may be at either end. Run weft top --job there. }
          - exp_labels: { severity: warning, host: b, rail: eth1 }
            exp_annotations: { summary: b eth1 has a slow or lossy link, description: *which-end }
      - alertname: WeftNICErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a, rail: eth2 }
            exp_annotations: { summary: a eth2 keeps counting errors, description: *cable }

  - name: loss, on TCP and on RDMA
    interval: 1m
    input_series:
      - { series: 'weft_rail_tcp_packets_total{host="a", rail="eth0", pid="7"}', values: 0+100000x20 }
      - { series: 'weft_rail_tcp_retransmits_total{host="a", rail="eth0", pid="7"}', values: 0+2000x20 }
      - { series: 'weft_nic_rdma_packets_total{host="b", rail="mlx5_0"}', values: 0+100000x20 }
      - { series: 'weft_nic_rdma_retransmits_total{host="b", rail="mlx5_0"}', values: 0+5000x20 }
      - { series: 'weft_rail_tcp_packets_total{host="healthy", rail="eth0", pid="7"}', values: 0+100000x20 }
      - { series: 'weft_rail_tcp_retransmits_total{host="healthy", rail="eth0", pid="7"}', values: 0+100x20 }
      - { series: 'weft_rail_tcp_packets_total{host="idle", rail="eth0", pid="7"}', values: 0+10x20 }
      - { series: 'weft_rail_tcp_retransmits_total{host="idle", rail="eth0", pid="7"}', values: 0+1x20 }
    alert_rule_test:
      - alertname: WeftPacketLoss
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, host: a, rail: eth0 }
            exp_annotations: { summary: a eth0 sends 2% of its packets again, description: *which-end }
          - exp_labels: { severity: warning, host: b, rail: mlx5_0 }
            exp_annotations: { summary: b mlx5_0 sends 5% of its packets again, description: *which-end }
