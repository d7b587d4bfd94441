# The manager's image, with its registry.
image: IMAGE
# Pull every image from this registry instead, those of hosted control planes too.
registry: ""
# As in a pod's spec.
imagePullSecrets: []

# Leave out hosts beside the Bare Metal Operator, and tenants beside Steward.
providers: [PROVIDERS]
# Further flags for `corten run`. The ConfigMap corten-files, if you make one, is at /etc/corten.
flags: []
# Further variables, such as HTTPS_PROXY, as in a container's spec.
env: []

boot:
  # The IPv4 address at which BMCs and servers reach the boot server. Without it, no server is booted.
  address: ""
  # loadBalancer, externalIP, or node. The last needs a namespace with the privileged Pod Security profile.
  exposure: loadBalancer
  # With the exposure node: the one that has that address.
  node: ""
  # Also serve iPXE over TFTP. On a node, the flag --proxy-dhcp then works too.
  tftp: false
  # A PersistentVolumeClaim whose files are served under /images/.
  imageClaim: ""

# A ServiceMonitor, alert rules and a Grafana dashboard. Needs the Prometheus operator.
monitoring: false
