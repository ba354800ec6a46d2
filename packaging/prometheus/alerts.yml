# Example alerts for the metrics of ncclprobe's health check. Add this file to rule_files in prometheus.yml.
# The times suit HealthCheckInterval=600. Simulated runs raise no alert.
groups:
  - name: ncclprobe
    rules:
      - alert: NcclprobeFailed
        expr: ncclprobe_status{simulated="false"} == 2
        labels:
          severity: critical
        annotations:
          summary: "The GPUs of {{ $labels.instance }} failed their test"
          description: "Run ncclprobe analyze on its latest report to see the cause."

      - alert: NcclprobeDegraded
        expr: ncclprobe_status{simulated="false"} == 1
        for: 25m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} works, but is degraded"

      - alert: NcclprobeUntested
        expr: ncclprobe_status{simulated="false"} == 3
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot be tested"
          description: "Its GPUs may be busy outside Slurm, or its driver or NCCL may be missing."

      # A node that has a job is not tested, so this must be longer than your longest job.
      - alert: NcclprobeStale
        expr: time() - ncclprobe_last_run_timestamp_seconds{simulated="false"} > 7 * 24 * 3600
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} has not been tested for a week"

      - alert: NcclprobeGpuAtFault
        expr: ncclprobe_gpu_findings{simulated="false", severity="error"} > 0
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.pci }} of {{ $labels.host }} is at fault: {{ $labels.id }}"

      - alert: NcclprobeGpuEccErrors
        expr: ncclprobe_gpu_uncorrected_ecc_errors{simulated="false"} > 0
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.pci }} of {{ $labels.host }} has had uncorrected ECC errors"

      - alert: NcclprobeGpuPcieNarrow
        expr: ncclprobe_gpu_pcie_lanes{simulated="false"} < ncclprobe_gpu_pcie_max_lanes
        for: 25m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.pci }} of {{ $labels.host }} uses only {{ $value }} PCIe lanes"

      # GPUs of one model count as alike. If you have that model in several kinds of server, add a label that tells
      # them apart to each "on" and "by".
      - alert: NcclprobePeerCopySlow
        expr: |
          ncclprobe_gpu_peer_bandwidth_bytes_per_second{simulated="false"}
            / on (model) group_left ()
          quantile by (model) (0.5, ncclprobe_gpu_peer_bandwidth_bytes_per_second{simulated="false"})
            < 0.85
        for: 25m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.pci }} of {{ $labels.host }} copies at {{ $value | humanizePercentage }} of the usual rate"

      - alert: NcclprobeCardAtFault
        expr: ncclprobe_nic_findings{simulated="false", severity="error"} > 0
        labels:
          severity: critical
        annotations:
          summary: "Network card {{ $labels.device }} of {{ $labels.host }} is at fault: {{ $labels.id }}"

      # A port that has no cable is down on all hosts, and raises no alert.
      - alert: NcclprobeCardDown
        expr: |
          ncclprobe_nic_up{simulated="false"} == 0
            and on (device, port)
          avg by (device, port) (ncclprobe_nic_up{simulated="false"}) > 0.5
        labels:
          severity: critical
        annotations:
          summary: "Network card {{ $labels.device }} of {{ $labels.host }} is down, and up on most other hosts"

      - alert: NcclprobeCardFlapping
        expr: delta(ncclprobe_nic_link_downs{simulated="false"}[6h]) > 2
        labels:
          severity: warning
        annotations:
          summary: "The link of {{ $labels.device }} on {{ $labels.host }} keeps going down"

      - alert: NcclprobeCardSlow
        expr: |
          ncclprobe_nic_bandwidth_bytes_per_second{simulated="false"}
            / on (device, port) group_left ()
          quantile by (device, port) (0.5, ncclprobe_nic_bandwidth_bytes_per_second{simulated="false"})
            < 0.85
        for: 25m
        labels:
          severity: warning
        annotations:
          summary: "Network card {{ $labels.device }} of {{ $labels.host }} writes at {{ $value | humanizePercentage }} of the usual rate"
