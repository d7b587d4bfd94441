# A ClusterClass whose DNS domain and machines come from each Cluster's variables.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: maas-cluster
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: MaasClusterTemplate
      name: maas-cluster
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: maas-cluster
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: MaasMachineTemplate
        name: maas-cluster
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: maas-cluster
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: MaasMachineTemplate
            name: maas-cluster
  variables:
    - name: dnsDomain
      required: true
      schema:
        openAPIV3Schema:
          description: The MAAS domain in which the API endpoint gets its name.
          type: string
    - name: controlPlaneMachine
      required: true
      schema:
        openAPIV3Schema:
          description: The spec of each control plane MaasMachine.
          type: object
          x-kubernetes-preserve-unknown-fields: true
    - name: workerMachine
      required: true
      schema:
        openAPIV3Schema:
          description: The spec of each worker MaasMachine.
          type: object
          x-kubernetes-preserve-unknown-fields: true
  patches:
    - name: dnsDomain
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: MaasClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: replace
              path: /spec/template/spec/dnsDomain
              valueFrom:
                variable: dnsDomain
    - name: controlPlaneMachine
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: MaasMachineTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: replace
              path: /spec/template/spec
              valueFrom:
                variable: controlPlaneMachine
    - name: workerMachine
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: MaasMachineTemplate
            matchResources:
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: replace
              path: /spec/template/spec
              valueFrom:
                variable: workerMachine
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasClusterTemplate
metadata:
  name: maas-cluster
spec:
  template:
    spec:
      dnsDomain: set-by-variable
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: MaasMachineTemplate
metadata:
  name: maas-cluster
spec:
  template:
    spec:
      image: set-by-variable
      minCPU: 0
      minMemory: 0
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: maas-cluster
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
  name: maas-cluster
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ v1.local_hostname }}"
      preKubeadmCommands:
        - swapoff --all
        - sed -i '/\sswap\s/d' /etc/fstab
