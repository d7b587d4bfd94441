# Servers that run their image from memory, which must hold it. A restart loses everything.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: in-memory
spec:
  template:
    spec:
      image: custom/k8s
      minCPU: 4
      minMemory: 16384
      ephemeralDeploy: true
