# A cluster from the ClusterClass `beskar7-cluster`, which clusterctl adds if the namespace lacks it.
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
      name: beskar7-cluster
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
          imageURL: ${IMAGE_URL}
          configURL: !!str ${CONFIG_URL:=""}
          osFamily: ${OS_FAMILY:=ubuntu}
          provisioningMode: ${PROVISIONING_MODE:=RemoteConfig}
