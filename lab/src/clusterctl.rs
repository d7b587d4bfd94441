//! The real `clusterctl generate cluster`, on the project's templates.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    Lab,
    kubernetes::documents,
    rack::{Images, disks},
    scratch, tools,
};

impl Lab {
    /// `config` is the text of clusterctl.yaml, which holds the variables.
    pub async fn generate(&self, provider: &str, cluster: &str, config: &str, flags: &[&str]) -> Result<Vec<Value>> {
        let home = scratch("clusterctl")?;
        let release = home.join(format!("infrastructure-{provider}/v0.5.0"));
        fs::create_dir_all(&release)?;
        for template in fs::read_dir(tools::project(&format!("templates/{provider}")))? {
            let template = template?;
            fs::copy(template.path(), release.join(template.file_name()))?;
        }
        let series = "releaseSeries: [{major: 0, minor: 5, contract: v1beta2}]";
        fs::write(
            release.join("metadata.yaml"),
            format!("apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3\nkind: Metadata\n{series}"),
        )?;
        let url = release.join("infrastructure-components.yaml");
        let providers =
            format!("providers: [{{name: {provider}, type: InfrastructureProvider, url: {}}}]", url.display());
        fs::write(home.join("clusterctl.yaml"), format!("{config}\n{providers}"))?;

        let mut clusterctl = Command::new(tools::program("clusterctl"));
        clusterctl.env_clear().env("HOME", &home).env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true").env("GOPROXY", "off");
        clusterctl.args([
            "generate",
            "cluster",
            cluster,
            &format!("--infrastructure={provider}:v0.5.0"),
            "--kubeconfig",
            &self.kubeconfig,
        ]);
        let output = clusterctl.args(flags).arg("--config").arg(home.join("clusterctl.yaml")).output().await?;
        ensure!(output.status.success(), "clusterctl failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(documents(&String::from_utf8(output.stdout)?))
    }
}

/// Publishes an image, and returns variables for the Metal3 templates.
pub fn metal3_variables(images: &Images) -> String {
    let image = disks::system_image("node");
    let checksum = images.publish("SHA256SUMS", format!("{}  node.raw\n", disks::sha256(&image)));
    format!("{METAL3_VARIABLES}IMAGE_URL: {}\nIMAGE_CHECKSUM: {checksum}\n", images.publish("node.raw", image))
}

const METAL3_VARIABLES: &str = "
KUBERNETES_VERSION: v1.34.3
CLUSTER_APIENDPOINT_HOST: 198.51.100.5
IMAGE_FORMAT: raw
NODE_NIC: enp1s0
NODE_IP_START: 198.51.100.10
NODE_IP_END: 198.51.100.50
NODE_GATEWAY: 198.51.100.1
NODE_DNS: 198.51.100.1
";

/// Variables for MAAS's hosted flavour.
pub const HOSTED_VARIABLES: &str = "
KUBERNETES_VERSION: v1.34.3
WORKER_MACHINE_IMAGE: custom/k8s
WORKER_MACHINE_MINCPU: '2'
WORKER_MACHINE_MINMEMORY: '4096'
";

/// Publishes an image and a document, and returns variables for the Beskar7 templates.
pub fn beskar7_variables(images: &Images, endpoint: &str) -> String {
    let (image, config) =
        (images.publish("node.raw", disks::system_image("node")), images.publish("node.yaml", "timezone: UTC\n"));
    format!(
        "KUBERNETES_VERSION: v1.34.3\nCLUSTER_APIENDPOINT_HOST: {endpoint}\nIMAGE_URL: {image}\nCONFIG_URL: {config}\n"
    )
}
