# Serves on port 9478 of each of these pods the metrics of all jobs on its node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weft-metrics
  labels: &labels
    app.kubernetes.io/name: weft-metrics
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9478"
    spec:
      # To find the other pods' processes, and to see which are stopped.
      hostPID: true
      automountServiceAccountToken: false
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: amd.com/gpu, operator: Exists }
      containers:
        - name: weft
          image: weft:0.3.0
          command: [weft, metrics, --containers, "--listen=0.0.0.0:9478"]
          ports:
            - { name: metrics, containerPort: 9478 }
          readinessProbe:
            tcpSocket: { port: metrics }
          resources:
            requests: { cpu: 10m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            # A rank answers only its own user and root.
            runAsUser: 0
            # SYS_PTRACE opens another pod's network namespace, and SYS_ADMIN enters it.
            capabilities: { drop: [ALL], add: [SYS_ADMIN, SYS_PTRACE] }
            # AppArmor's default profile forbids the first of those for privileged pods.
            appArmorProfile: { type: Unconfined }
            seccompProfile: { type: RuntimeDefault }
            readOnlyRootFilesystem: true
