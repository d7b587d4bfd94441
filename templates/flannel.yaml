---
# Follows any cluster template, and has Cluster API install flannel in that cluster: VXLAN, IPv4, no network policies.
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: ${CLUSTER_NAME}-flannel
spec:
  strategy: Reconcile
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: ${CLUSTER_NAME}
  resources:
    - { kind: ConfigMap, name: "${CLUSTER_NAME}-flannel" }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ${CLUSTER_NAME}-flannel
data:
  flannel.yaml: |
    apiVersion: v1
    kind: ServiceAccount
    metadata: { name: flannel, namespace: kube-system }
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: { name: flannel }
    rules:
      - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
      - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: { name: flannel }
    roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel }
    subjects:
      - { kind: ServiceAccount, name: flannel, namespace: kube-system }
    ---
    apiVersion: apps/v1
    kind: DaemonSet
    metadata: { name: flannel, namespace: kube-system }
    spec:
      selector:
        matchLabels: { k8s-app: flannel }
      template:
        metadata:
          labels: { k8s-app: flannel }
        spec:
          serviceAccountName: flannel
          priorityClassName: system-node-critical
          hostNetwork: true
          nodeSelector: { kubernetes.io/os: linux }
          tolerations: [{ operator: Exists }]
          containers:
            - name: flannel
              image: ${FLANNEL_IMAGE:=ghcr.io/flannel-io/flannel:v0.28.4}
              command: [sh, -ec]
              args:
                - |
                  # The Cluster's own range, so that the two cannot differ.
                  pods=$(grep podSubnet /kubeadm/ClusterConfiguration | grep -Eo '([0-9]+\.){3}[0-9]+/[0-9]+') ||
                    { echo "The Cluster needs an IPv4 range in spec.clusterNetwork.pods"; exit 1; }
                  echo "{\"Network\": \"$pods\", \"Backend\": {\"Type\": \"vxlan\"}}" >/tmp/network.json
                  (
                    # The node turns ready only once flannel has given it a subnet, which it names by its gateway.
                    until [ -s /tmp/subnet.env ]; do sleep 1; done
                    . /tmp/subnet.env
                    subnet=$(echo "$FLANNEL_SUBNET" | awk -F'[./]' '{ print $1 "." $2 "." $3 "." ($4 - 1) "/" $5 }')
                    cat >/cni/flannel.new <<END
                  {"cniVersion": "1.0.0", "name": "flannel", "plugins": [
                    {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "mtu": $FLANNEL_MTU,
                     "ipam": {"type": "host-local", "subnet": "$subnet", "dataDir": "/run/cni-addresses"}},
                    {"type": "portmap", "capabilities": {"portMappings": true}}]}
                  END
                    mv /cni/flannel.new /cni/10-flannel.conflist
                  ) &
                  exec /opt/bin/flanneld --kube-subnet-mgr --ip-masq --net-config-path=/tmp/network.json --subnet-file=/tmp/subnet.env
              env:
                - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
              resources:
                requests: { cpu: 100m, memory: 50Mi }
              securityContext:
                capabilities:
                  add: [NET_ADMIN, NET_RAW]
              volumeMounts:
                - { name: kubeadm, mountPath: /kubeadm, readOnly: true }
                - { name: cni, mountPath: /cni }
                - { name: xtables-lock, mountPath: /run/xtables.lock }
          volumes:
            - { name: kubeadm, configMap: { name: kubeadm-config } }
            - { name: cni, hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate } }
            - { name: xtables-lock, hostPath: { path: /run/xtables.lock, type: FileOrCreate } }
