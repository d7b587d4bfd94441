# A ClusterClass for PhysicalHosts, with a kube-vip endpoint.
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: beskar7-cluster
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
      kind: Beskar7ClusterTemplate
      name: beskar7-cluster
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: beskar7-cluster
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
        kind: Beskar7MachineTemplate
        name: beskar7-cluster
    healthCheck:
      checks:
        # A server can take an hour to be installed, and a quarter to restart.
        nodeStartupTimeoutSeconds: 7200
        unhealthyNodeConditions:
          - { type: Ready, status: Unknown, timeoutSeconds: 900 }
          - { type: Ready, status: "False", timeoutSeconds: 900 }
  workers:
    machineDeployments:
      - class: default-worker
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: beskar7-cluster
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: Beskar7MachineTemplate
            name: beskar7-cluster
        healthCheck:
          checks:
            # A server can take an hour to be installed, and a quarter to restart.
            nodeStartupTimeoutSeconds: 7200
            unhealthyNodeConditions:
              - { type: Ready, status: Unknown, timeoutSeconds: 900 }
              - { type: Ready, status: "False", timeoutSeconds: 900 }
        rollout:
          strategy:
            type: RollingUpdate
            rollingUpdate:
              maxSurge: 0
              maxUnavailable: 1
  variables:
    - name: endpoint
      required: true
      schema:
        openAPIV3Schema:
          description: A free address on the nodes' network, for the API.
          type: string
    - name: kubeVipImage
      required: true
      schema:
        openAPIV3Schema:
          description: The container image of kube-vip.
          type: string
    - name: machine
      required: true
      schema:
        openAPIV3Schema:
          description: The spec of each Beskar7Machine.
          type: object
          x-kubernetes-preserve-unknown-fields: true
  patches:
    - name: endpoint
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: Beskar7ClusterTemplate
            matchResources:
              infrastructureCluster: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/controlPlaneEndpoint
              valueFrom:
                template: '{ host: "{{ .endpoint }}", port: 6443 }'
    - name: machine
      definitions:
        - selector:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
            kind: Beskar7MachineTemplate
            matchResources:
              controlPlane: true
              machineDeploymentClass:
                names: [default-worker]
          jsonPatches:
            - op: replace
              path: /spec/template/spec
              valueFrom:
                variable: machine
    - name: controlPlane
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            # 0 for three machines or more, so that a rollout needs no spare server. A lone one does need a spare.
            - op: replace
              path: /spec/template/spec/rollout/strategy/rollingUpdate/maxSurge
              valueFrom:
                template: "{{ if ge (int .builtin.controlPlane.replicas) 3 }}0{{ else }}1{{ end }}"
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/files
              valueFrom:
                template: |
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
                            image: {{ .kubeVipImage }}
                            args: [manager]
                            env:
                              - { name: address, value: "{{ .endpoint }}" }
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
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Beskar7ClusterTemplate
metadata:
  name: beskar7-cluster
spec:
  template:
    spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Beskar7MachineTemplate
metadata:
  name: beskar7-cluster
spec:
  template:
    spec:
      # The variable `machine` takes the place of all this.
      imageURL: https://images.invalid/node.raw
      osFamily: ubuntu
      provisioningMode: PreBakedISO
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: beskar7-cluster
spec:
  template:
    spec:
      rollout:
        strategy:
          type: RollingUpdate
          rollingUpdate:
            maxSurge: 1
      kubeadmConfigSpec:
        initConfiguration:
          nodeRegistration:
            name: "{{ ds.meta_data.name }}"
        joinConfiguration:
          nodeRegistration:
            name: "{{ ds.meta_data.name }}"
        # During `kubeadm init`, only super-admin.conf has the rights that kube-vip needs.
        preKubeadmCommands:
          - "[ ! -f /run/kubeadm/kubeadm.yaml ] || sed -i 's|path: /etc/kubernetes/admin|path: /etc/kubernetes/super-admin|' /etc/kubernetes/manifests/kube-vip.yaml"
        postKubeadmCommands:
          - "sed -i 's|/super-admin|/admin|' /etc/kubernetes/manifests/kube-vip.yaml"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: beskar7-cluster
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.name }}"
