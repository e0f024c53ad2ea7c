# Runs weft doctor --cluster on as many nodes as the lines that end in "# nodes" say. The first pod's log has the report.
apiVersion: v1
kind: Service
metadata:
  name: weft-accept
spec:
  # This gives the first pod a name, by which the others find it.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weft-accept
---
apiVersion: batch/v1
kind: Job
metadata:
  name: weft-accept
spec:
  completionMode: Indexed
  completions: 2 # nodes
  parallelism: 2 # nodes
  # No pod is tried again, and one that fails does not end the others before the report is out.
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: &labels
        app.kubernetes.io/name: weft-accept
    spec:
      restartPolicy: Never
      subdomain: weft-accept
      # The check is of the nodes' own NICs, and the report gives the nodes' names.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists }
        - { key: amd.com/gpu, operator: Exists }
      containers:
        - name: weft
          image: weft:0.3.0
          # The wait allows for nodes that have yet to pull the image.
          command: [weft, doctor, --cluster, --wait=10m]
          # Add the NCCL_ variables of your jobs here. For RDMA, also ask for the resource of your NICs' device plugin.
          env:
            - { name: NCCL_NET_PLUGIN, value: weft }
            - { name: NCCL_NET, value: weft }
            - { name: MASTER_ADDR, value: weft-accept-0.weft-accept }
            - name: WORLD_SIZE
              value: "2" # nodes
            - name: RANK
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
            # The Job's id is random, and known only to those who may read its pods.
            - name: WEFT_CLUSTER_TOKEN
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']" }
          securityContext:
            # RDMA locks memory.
            capabilities: { drop: [ALL], add: [IPC_LOCK] }
            allowPrivilegeEscalation: false
            seccompProfile: { type: RuntimeDefault }
            readOnlyRootFilesystem: true
