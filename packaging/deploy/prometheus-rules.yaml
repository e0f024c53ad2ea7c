# Alerts on the series of weft metrics. Name this file under rule_files in prometheus.yml.
groups:
  - name: weft
    rules:
      - alert: WeftJobStuck
        # These waits cannot end.
        expr: weft_held_up_ranks{cause=~"died|mismatch|order|cycle"}
        labels: { severity: critical }
        annotations:
          summary: &awaited >-
            A job waits{{ with $labels.awaited_host }} for {{ with $labels.awaited_rank }}rank {{ . }} on {{ end }}{{ . }}{{ end }}
            (cause: {{ $labels.cause }})
          description: &report The standard error of process {{ $labels.pid }} on {{ $labels.host }} has the report. Or run weft top --job there.

      - alert: WeftJobWaiting
        # It may be a checkpoint. PyTorch ends the job after 10 minutes.
        expr: weft_held_up_ranks{cause!~"died|mismatch|order|cycle"}
        for: 4m
        labels: { severity: warning }
        annotations: { summary: *awaited, description: *report }

      - alert: WeftProcessNotAnswering
        # A stopped process is left out, since a scheduler may suspend a job. If others wait for it, that alerts.
        expr: weft_stopped == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Process {{ $labels.pid }} on {{ $labels.host }} does not answer
          description: It may be frozen, or out of descriptors. Run weft top there.

      - alert: WeftNetworkErrors
        expr: sum by (host) (increase(weft_errors_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: weft has returned errors to NCCL on {{ $labels.host }}
          description: The job's standard error and the event log name the cause.

      - alert: WeftLinkDown
        # A spare NIC that has carried nothing may be unplugged on purpose.
        expr: min by (host, rail) (weft_rail_link_up) == 0 and on (host, rail) (weft_sent_bytes_total + weft_received_bytes_total > 0)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.host }} {{ $labels.rail }} has lost its link"
          description: &cable Check its cable and its switch port.

      - alert: WeftFailover
        expr: sum by (host, rail) (increase(weft_failovers_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Traffic has moved off {{ $labels.host }} {{ $labels.rail }}
          description: The fault may be at either end. The job's standard error names both.

      - alert: WeftSlowLink
        expr: max by (host, rail) (weft_slow_link or weft_rail_slow_routes) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.host }} {{ $labels.rail }} has a slow or lossy link"
          description: &which-end The fault may be at either end. Run weft top --job there.

      - alert: WeftPacketLoss
        # A rail that sends under 100 packets a second says too little.
        expr: >-
          sum by (host, rail) (rate(weft_rail_tcp_retransmits_total[5m]) or rate(weft_nic_rdma_retransmits_total[5m]))
          / (sum by (host, rail) (rate(weft_rail_tcp_packets_total[5m]) or rate(weft_nic_rdma_packets_total[5m])) > 100) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.host }} {{ $labels.rail }} sends {{ $value | humanizePercentage }} of its packets again"
          description: *which-end

      - alert: WeftNICErrors
        # One burst, as when a cable is plugged in, does not last long enough.
        expr: max by (host, rail) (increase(weft_nic_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.host }} {{ $labels.rail }} keeps counting errors"
          description: *cable

      - alert: WeftSlowRank
        expr: weft_slow_rank == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Rank {{ $labels.rank }} on {{ $labels.host }} comes late to its collectives
          description: Check the clocks of its GPU and the loading of its data. weft top there shows what it costs.
