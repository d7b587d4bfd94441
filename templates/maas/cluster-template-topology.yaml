# A cluster from the ClusterClass `maas-cluster`, which clusterctl adds if the namespace lacks it.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
  labels:
    cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=192.168.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/12}"]
  topology:
    classRef:
      name: maas-cluster
    version: ${KUBERNETES_VERSION}
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: default-worker
          name: md-0
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: dnsDomain
        value: ${MAAS_DNS_DOMAIN}
      - name: controlPlaneMachine
        value:
          image: ${CONTROL_PLANE_MACHINE_IMAGE}
          minCPU: ${CONTROL_PLANE_MACHINE_MINCPU}
          minMemory: ${CONTROL_PLANE_MACHINE_MINMEMORY}
          resourcePool: !!str ${CONTROL_PLANE_MACHINE_RESOURCEPOOL:=""}
          tags: [!!str ${CONTROL_PLANE_MACHINE_TAG:=""}]
      - name: workerMachine
        value:
          image: ${WORKER_MACHINE_IMAGE}
          minCPU: ${WORKER_MACHINE_MINCPU}
          minMemory: ${WORKER_MACHINE_MINMEMORY}
          resourcePool: !!str ${WORKER_MACHINE_RESOURCEPOOL:=""}
          tags: [!!str ${WORKER_MACHINE_TAG:=""}]
