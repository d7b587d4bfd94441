# What a site needs, beside its network, to run kubelets.
mkdir "$TMPDIR/etc" "$TMPDIR/etc.work"
mount -t overlay -o "lowerdir=/etc,upperdir=$TMPDIR/etc,workdir=$TMPDIR/etc.work" overlay /etc
rm -f /etc/resolv.conf
echo "nameserver 10.200.0.1" >/etc/resolv.conf
ip route add default via 10.200.0.2

# The kubelet would set these for the whole machine, unless it reads the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
export LAB_HAS_PODS=1
