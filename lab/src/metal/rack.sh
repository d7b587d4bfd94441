# Runs a command in a site whose one network is the bridge `rack`. This is the first process of new mount, network and
# PID namespaces, so nothing outside them changes and nothing outlives them.
set -eu

mount -t tmpfs tmpfs /run
ip -batch - <<EOF
link set lo up
link add rack type bridge
link set rack up
address add 10.200.0.1/24 dev rack
EOF

"$@"
