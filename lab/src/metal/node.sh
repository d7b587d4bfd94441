# A node's init system, in its own mount namespace: containerd, and a kubelet whenever there is a configuration for one.
set -eu
name=$1 folder=$2 address=$3 pods=$4

hostname "$name"
for place in etc usr/libexec var; do
  mkdir -p "$folder/$place" "$folder/$place.work"
  mount -t overlay -o "lowerdir=/$place,upperdir=$folder/$place,workdir=$folder/$place.work" overlay "/$place"
done
# These hold overlays and mounts of their own.
for place in containerd kubelet; do
  mkdir -p "$folder/$place" "/var/lib/$place"
  mount --bind "$folder/$place" "/var/lib/$place"
done
mount -t tmpfs tmpfs /run
mount --make-rshared /

mkdir -p /etc/cni/net.d /etc/kubernetes/manifests
cat >/etc/cni/net.d/00-lab.conflist <<EOF
{ "cniVersion": "0.4.0", "name": "lab", "plugins": [{
  "type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": { "type": "host-local", "subnet": "$pods" }
}] }
EOF
cat >"$folder/containerd.toml" <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.invalid/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
EOF
containerd --config "$folder/containerd.toml" >"$folder/containerd.log" 2>&1 &
echo $! >/run/containerd.pid
until ctr version >/dev/null 2>&1; do sleep 0.1; done
touch "$folder/up"

while sleep 0.5; do
  [ -f /var/lib/kubelet/config.yaml ] || continue
  bootstrap=$(find /etc/kubernetes -name bootstrap-kubelet.conf)
  kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
    "--bootstrap-kubeconfig=$bootstrap" "--node-ip=$address" \
    --cgroup-driver=cgroupfs --cgroups-per-qos=false --enforce-node-allocatable= --oom-score-adj=0 \
    --fail-swap-on=false --eviction-hard= --image-gc-high-threshold=100 || true
done
