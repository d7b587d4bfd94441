# A cluster from the ClusterClass `metal3-cluster`, which clusterctl adds if the namespace lacks it.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
  labels:
    cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.244.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/12}"]
  topology:
    classRef:
      name: metal3-cluster
    version: ${KUBERNETES_VERSION}
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: default-worker
          name: md-0
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: endpoint
        value: ${CLUSTER_APIENDPOINT_HOST}
      - name: kubeVipImage
        value: ${KUBE_VIP_IMAGE:=ghcr.io/kube-vip/kube-vip:v0.8.9}
      - name: machine
        value:
          image:
            url: ${IMAGE_URL}
            checksum: !!str ${IMAGE_CHECKSUM}
            diskFormat: ${IMAGE_FORMAT:=qcow2}
          dataTemplate:
            name: ${CLUSTER_NAME}
---
apiVersion: ipam.metal3.io/v1alpha1
kind: IPPool
metadata:
  name: ${CLUSTER_NAME}-nodes
spec:
  clusterName: ${CLUSTER_NAME}
  namePrefix: ${CLUSTER_NAME}
  prefix: ${NODE_IP_PREFIX:=24}
  gateway: ${NODE_GATEWAY}
  dnsServers: ["${NODE_DNS}"]
  pools:
    - start: ${NODE_IP_START}
      end: ${NODE_IP_END}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3DataTemplate
metadata:
  name: ${CLUSTER_NAME}
  labels:
    cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
spec:
  metaData:
    objectNames:
      - { key: name, object: machine }
      - { key: local-hostname, object: machine }
      - { key: local_hostname, object: machine }
  networkData:
    links:
      ethernets:
        - id: uplink
          type: phy
          macAddress:
            fromHostInterface: ${NODE_NIC}
    networks:
      ipv4:
        - id: nodes
          link: uplink
          ipAddressFromIPPool: ${CLUSTER_NAME}-nodes
          routes:
            - network: 0.0.0.0
              prefix: 0
              gateway:
                fromIPPool: ${CLUSTER_NAME}-nodes
    services:
      dnsFromIPPool: ${CLUSTER_NAME}-nodes
