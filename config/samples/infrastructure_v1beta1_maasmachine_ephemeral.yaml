# A server that runs its image from memory, which must hold it. A restart loses everything.
# It waits until a Machine names it in spec.infrastructureRef.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachine
metadata:
  name: in-memory
spec:
  image: custom/k8s
  minCPU: 4
  minMemory: 16384
  ephemeralDeploy: true
