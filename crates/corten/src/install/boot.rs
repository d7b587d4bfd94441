//! How BMCs and servers reach the boot server of a manager that runs in the cluster.

use serde_json::{Value, json};

const HTTP: u16 = 6180;
const HTTPS: u16 = 6183;
const TFTP: u16 = 69;
/// A port that needs no privilege, behind the Service's.
const TFTP_IN_POD: u16 = 6169;
const IMAGES: &str = "/images";

#[derive(Clone, Default, clap::Parser)]
#[command(next_help_heading = "Boot server")]
pub struct Exposure {
    /// Where BMCs and servers reach the boot server. A Service of type LoadBalancer asks for it, if it is an IP address
    #[arg(long, value_name = "HOST", value_parser = corten_provision::host)]
    boot_address: Option<url::Host>,
    /// Make it the Service's external IP instead; it must already lead to a node
    #[arg(long, requires = "boot_address")]
    boot_external_ip: bool,
    /// Make no Service: run one manager on this node's own network, which has that address
    #[arg(long, value_name = "NAME", requires = "boot_address", conflicts_with = "boot_external_ip")]
    boot_node: Option<String>,
    /// Also serve iPXE over TFTP. With --boot-node, the manager then runs as root
    #[arg(long, requires = "boot_address")]
    tftp: bool,
    /// Also answer the network boots that corten starts, beside the site's DHCP server
    #[arg(long, requires_all = ["boot_node", "tftp"])]
    proxy_dhcp: bool,
    /// Serve the files of this PersistentVolumeClaim under /images/. Without --boot-node, two nodes must be able to mount it
    #[arg(long, value_name = "NAME", requires = "boot_address")]
    image_claim: Option<String>,
}

impl Exposure {
    pub fn is_given(&self) -> bool {
        self.boot_address.is_some()
    }

    pub fn is_on_node(&self) -> bool {
        self.boot_node.is_some()
    }

    /// The Service's spec, less its selector.
    pub fn service(&self) -> anyhow::Result<Option<Value>> {
        let Some(address) = self.boot_address.as_ref().filter(|_| self.boot_node.is_none()) else { return Ok(None) };
        let mut ports = vec![json!({ "name": "http", "port": HTTP }), json!({ "name": "https", "port": HTTPS })];
        ports.extend(
            self.tftp.then(|| json!({ "name": "tftp", "protocol": "UDP", "port": TFTP, "targetPort": TFTP_IN_POD })),
        );
        let ip = address.to_string().trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
        let mut spec = match (self.boot_external_ip, ip) {
            (true, None) => anyhow::bail!("--boot-external-ip needs an IP address as --boot-address"),
            (true, Some(ip)) => json!({ "ports": ports, "externalIPs": [ip] }),
            (false, Some(ip)) => json!({ "ports": ports, "type": "LoadBalancer", "loadBalancerIP": ip }),
            (false, None) => json!({ "ports": ports, "type": "LoadBalancer" }),
        };
        if ip.is_some_and(|ip| ip.is_ipv6()) {
            spec["ipFamilies"] = json!(["IPv6"]);
        }
        Ok(Some(spec))
    }

    pub fn flags(&self) -> Vec<String> {
        let tftp_port = if self.boot_node.is_some() { TFTP } else { TFTP_IN_POD };
        let all = [
            self.boot_address.as_ref().map(|address| format!("--boot-address={address}")),
            self.tftp.then(|| format!("--tftp-port={tftp_port}")),
            self.proxy_dhcp.then(|| "--proxy-dhcp".into()),
            self.image_claim.as_ref().map(|_| format!("--image-folder={IMAGES}")),
        ];
        all.into_iter().flatten().collect()
    }

    /// Changes the spec of the manager's Deployment.
    pub fn adapt(&self, deployment: &mut Value) {
        let pod = &mut deployment["template"]["spec"];
        if let Some(claim) = &self.image_claim {
            let volume = json!({ "name": "images", "persistentVolumeClaim": { "claimName": claim, "readOnly": true } });
            pod["volumes"].as_array_mut().into_iter().for_each(|volumes| volumes.push(volume.clone()));
            let mount = json!({ "name": "images", "mountPath": IMAGES, "readOnly": true });
            pod["containers"][0]["volumeMounts"]
                .as_array_mut()
                .into_iter()
                .for_each(|mounts| mounts.push(mount.clone()));
        }
        let Some(node) = &self.boot_node else { return };
        (pod["hostNetwork"], pod["dnsPolicy"]) = (json!(true), json!("ClusterFirstWithHostNet"));
        pod["nodeSelector"] = json!({ "kubernetes.io/hostname": node });
        // Kubernetes gives a capability only to root.
        if self.tftp {
            (pod["securityContext"]["runAsUser"], pod["securityContext"]["runAsNonRoot"]) = (json!(0), json!(false));
            pod["containers"][0]["securityContext"]["capabilities"]["add"] = json!(["NET_BIND_SERVICE"]);
        }
        // Two could not share the node's ports.
        deployment["replicas"] = json!(1);
        deployment["strategy"] =
            json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } });
    }
}
