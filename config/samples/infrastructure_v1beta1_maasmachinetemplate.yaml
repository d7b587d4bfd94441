# Servers that get their image installed on disk.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: on-disk
spec:
  template:
    spec:
      image: custom/k8s
      minCPU: 4
      minMemory: 8192
      minDiskSize: 100
      resourcePool: default
      tags: [kubernetes]
