# A site's one network, the bridge `rack`, with a second machine on it, `worker`. This is the first process of new mount,
# network and PID namespaces, so nothing outside them changes and nothing outlives them.
set -eu
mount -t tmpfs tmpfs /run
ip netns attach management $$
ip netns add worker
ip -batch - <<EOF
link set lo up
link add rack type bridge
link set rack address 52:54:00:00:00:01 up
address add 10.200.0.1/24 dev rack
link add cable type veth peer name cable netns worker
link set cable master rack up
EOF
ip -n worker -batch - <<EOF
link set lo up
link set cable up
address add 10.200.0.2/24 dev cable
route add default via 10.200.0.1
EOF
