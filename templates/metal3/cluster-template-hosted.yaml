# Workers on BareMetalHosts, with static addresses from a pool, under a control plane that runs as pods in the management
# cluster. With no load balancer there, use a NodePort, with the address of a management node and a port from 30000.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: ${CLUSTER_NAME}
  labels:
    cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
spec:
  clusterNetwork:
    apiServerPort: ${CONTROL_PLANE_PORT:=6443}
    pods:
      cidrBlocks: ["${POD_CIDR:=10.244.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/12}"]
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: StewardControlPlane
    name: ${CLUSTER_NAME}-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: Metal3Cluster
    name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  cloudProviderEnabled: false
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
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: StewardControlPlane
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  version: ${KUBERNETES_VERSION}
  replicas: ${CONTROL_PLANE_REPLICAS:=2}
  dataStoreName: ${DATASTORE:=default}
  network:
    serviceType: ${CONTROL_PLANE_SERVICE_TYPE:=LoadBalancer}
    serviceAddress: !!str ${CONTROL_PLANE_ADDRESS:=""}
  addons:
    coreDNS: {}
    kubeProxy: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3MachineTemplate
metadata:
  name: ${CLUSTER_NAME}-md-0
spec:
  template:
    spec:
      image:
        url: ${IMAGE_URL}
        checksum: !!str ${IMAGE_CHECKSUM}
        diskFormat: ${IMAGE_FORMAT:=qcow2}
      dataTemplate:
        name: ${CLUSTER_NAME}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: ${CLUSTER_NAME}-md-0
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.name }}"
          kubeletExtraArgs:
            - name: node-labels
              value: "metal3.io/uuid={{ ds.meta_data.uuid }}"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: ${CLUSTER_NAME}-md-0
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels: {}
  rollout:
    strategy:
      type: RollingUpdate
      rollingUpdate:
        maxSurge: 0
        maxUnavailable: 1
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: ${CLUSTER_NAME}-md-0
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: Metal3MachineTemplate
        name: ${CLUSTER_NAME}-md-0
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: Metal3RemediationTemplate
metadata:
  name: ${CLUSTER_NAME}
spec:
  template:
    spec:
      strategy:
        type: Reboot
        retryLimit: 1
        timeoutSeconds: 1200
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: ${CLUSTER_NAME}
spec:
  clusterName: ${CLUSTER_NAME}
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  checks:
    # A server can take half an hour to be written and to boot, and a quarter to restart.
    nodeStartupTimeoutSeconds: 3600
    unhealthyNodeConditions:
      - { type: Ready, status: Unknown, timeoutSeconds: 900 }
      - { type: Ready, status: "False", timeoutSeconds: 900 }
  remediation:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: Metal3RemediationTemplate
      name: ${CLUSTER_NAME}
