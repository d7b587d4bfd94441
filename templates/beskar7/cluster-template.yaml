# A cluster on PhysicalHosts, with addresses from DHCP and a kube-vip endpoint.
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
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: ${CLUSTER_NAME}-control-plane
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: Beskar7Cluster
    name: ${CLUSTER_NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Beskar7Cluster
metadata:
  name: ${CLUSTER_NAME}
spec:
  controlPlaneEndpoint:
    host: ${CLUSTER_APIENDPOINT_HOST}
    port: 6443
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Beskar7MachineTemplate
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  template:
    spec:
      imageURL: ${IMAGE_URL}
      configURL: !!str ${CONFIG_URL:=""}
      osFamily: ${OS_FAMILY:=ubuntu}
      provisioningMode: ${PROVISIONING_MODE:=RemoteConfig}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: ${CLUSTER_NAME}-control-plane
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: ${KUBERNETES_VERSION}
  rollout:
    strategy:
      type: RollingUpdate
      rollingUpdate:
        # 0 for three machines or more, so that a rollout needs no spare server. A lone one does need a spare.
        maxSurge: 0${CONTROL_PLANE_MACHINE_COUNT#[3-9]}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: Beskar7MachineTemplate
        name: ${CLUSTER_NAME}-control-plane
  kubeadmConfigSpec:
    initConfiguration:
      nodeRegistration:
        name: "{{ ds.meta_data.name }}"
    joinConfiguration:
      nodeRegistration:
        name: "{{ ds.meta_data.name }}"
    files:
      - path: /etc/kubernetes/manifests/kube-vip.yaml
        content: |
          apiVersion: v1
          kind: Pod
          metadata:
            name: kube-vip
            namespace: kube-system
          spec:
            hostNetwork: true
            hostAliases:
              - ip: 127.0.0.1
                hostnames: [kubernetes]
            containers:
              - name: kube-vip
                image: ${KUBE_VIP_IMAGE:=ghcr.io/kube-vip/kube-vip:v0.8.9}
                args: [manager]
                env:
                  - { name: address, value: "${CLUSTER_APIENDPOINT_HOST}" }
                  - { name: port, value: "6443" }
                  - { name: cp_enable, value: "true" }
                  - { name: vip_arp, value: "true" }
                  - { name: vip_leaderelection, value: "true" }
                securityContext:
                  capabilities:
                    add: [NET_ADMIN, NET_RAW]
                volumeMounts:
                  - name: kubeconfig
                    mountPath: /etc/kubernetes/admin.conf
            volumes:
              - name: kubeconfig
                hostPath:
                  path: /etc/kubernetes/admin.conf
    # During `kubeadm init`, only super-admin.conf has the rights that kube-vip needs.
    preKubeadmCommands:
      - "[ ! -f /run/kubeadm/kubeadm.yaml ] || sed -i 's|path: /etc/kubernetes/admin|path: /etc/kubernetes/super-admin|' /etc/kubernetes/manifests/kube-vip.yaml"
    postKubeadmCommands:
      - "sed -i 's|/super-admin|/admin|' /etc/kubernetes/manifests/kube-vip.yaml"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Beskar7MachineTemplate
metadata:
  name: ${CLUSTER_NAME}-md-0
spec:
  template:
    spec:
      imageURL: ${IMAGE_URL}
      configURL: !!str ${CONFIG_URL:=""}
      osFamily: ${OS_FAMILY:=ubuntu}
      provisioningMode: ${PROVISIONING_MODE:=RemoteConfig}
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
        kind: Beskar7MachineTemplate
        name: ${CLUSTER_NAME}-md-0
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
    # A server can take an hour to be installed, and a quarter to restart.
    nodeStartupTimeoutSeconds: 7200
    unhealthyNodeConditions:
      - { type: Ready, status: Unknown, timeoutSeconds: 900 }
      - { type: Ready, status: "False", timeoutSeconds: 900 }
