# A server that gets its image installed on disk.
# It waits until a Machine names it in spec.infrastructureRef.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachine
metadata:
  name: on-disk
spec:
  image: custom/k8s
  minCPU: 4
  minMemory: 8192
  minDiskSize: 100
  resourcePool: default
  tags: [kubernetes]
