# Runs a command in a site of two networks, `management` and `worker`, joined by one cable. This is the first process
# of new mount, network and PID namespaces, so nothing outside them changes and nothing outlives them.
set -eu

mkdir "$TMPDIR/etc" "$TMPDIR/etc.work"
mount -t overlay -o "lowerdir=/etc,upperdir=$TMPDIR/etc,workdir=$TMPDIR/etc.work" overlay /etc
mount -t tmpfs tmpfs /run
rm -f /etc/resolv.conf
echo "nameserver 10.200.0.1" >/etc/resolv.conf

# The kubelet would set these for the whole machine, unless it reads the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

ip netns attach management $$
ip netns add worker
ip link add cable type veth peer name cable netns worker
for end in management:1:2 worker:2:1; do
  node=${end%%:*} numbers=${end#*:}
  nsenter "--net=/run/netns/$node" ip -batch - <<EOF
link set lo up
link set cable up
address add 10.200.0.${numbers%:*}/24 dev cable
route add default via 10.200.0.${numbers#*:}
EOF
done

LAB_HAS_PODS=1 "$@"
