# A whole cluster on MAAS from a ClusterClass: one control plane machine and two workers.
# Before applying it, set `dnsDomain`, both `image` fields and `version` to match your MAAS.
# It needs Cluster API 1.11 or later, installed with CLUSTER_TOPOLOGY=true.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasClusterTemplate
metadata:
  name: rack
spec:
  template:
    spec:
      dnsDomain: maas
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: rack-control-plane
spec:
  template:
    spec:
      image: custom/k8s
      minCPU: 2
      minMemory: 4096
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: rack-worker
spec:
  template:
    spec:
      image: custom/k8s
      minCPU: 4
      minMemory: 8192
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: rack
spec:
  template:
    spec:
      kubeadmConfigSpec:
        initConfiguration:
          nodeRegistration:
            name: "{{ v1.local_hostname }}"
        joinConfiguration:
          nodeRegistration:
            name: "{{ v1.local_hostname }}"
        preKubeadmCommands:
          - swapoff --all
          - sed -i '/\sswap\s/d' /etc/fstab
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: rack-worker
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ v1.local_hostname }}"
      preKubeadmCommands:
        - swapoff --all
        - sed -i '/\sswap\s/d' /etc/fstab
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: rack
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: MaasClusterTemplate
      name: rack
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: rack
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: MaasMachineTemplate
        name: rack-control-plane
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: rack-worker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: MaasMachineTemplate
            name: rack-worker
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  topology:
    classRef:
      name: rack
    version: v1.34.3
    controlPlane:
      replicas: 1
    workers:
      machineDeployments:
        - class: default-worker
          name: workers
          replicas: 2
