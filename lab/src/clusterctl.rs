//! The real `clusterctl generate cluster`, on the project's templates.

use std::{fs, process::Command};

use anyhow::Result;
use serde_json::Value;

use crate::{
    Lab,
    kubernetes::documents,
    metal::output,
    rack::{Images, disks},
    scratch, tools,
};

impl Lab {
    /// `config` is the text of clusterctl.yaml, which holds the variables.
    pub async fn generate(&self, provider: &str, cluster: &str, config: &str, flags: &[&str]) -> Result<Vec<Value>> {
        let home = scratch("clusterctl")?;
        let release = home.join(format!("infrastructure-{provider}/v0.5.0"));
        fs::create_dir_all(&release)?;
        output(Command::new(tools::project("release/templates")).arg(provider).arg(&release))?;
        let series = "releaseSeries: [{major: 0, minor: 5, contract: v1beta2}]";
        fs::write(
            release.join("metadata.yaml"),
            format!("apiVersion: clusterctl.cluster.x-k8s.io/v1alpha3\nkind: Metadata\n{series}"),
        )?;
        let url = release.join("infrastructure-components.yaml");
        let providers =
            format!("providers: [{{name: {provider}, type: InfrastructureProvider, url: {}}}]", url.display());
        fs::write(home.join("clusterctl.yaml"), format!("{config}\n{providers}"))?;

        let (provider, config) =
            (format!("--infrastructure={provider}:v0.5.0"), format!("--config={}/clusterctl.yaml", home.display()));
        Ok(documents(
            &self
                .tool("clusterctl", &[&["generate", "cluster", cluster, &provider, &config], flags].concat(), &[])
                .await?,
        ))
    }
}

/// Writes a clusterctl.yaml for every provider under `repository`, and returns the flag that names it.
pub fn configure(repository: &std::path::Path) -> Result<String> {
    let mut providers = Vec::new();
    for provider in fs::read_dir(repository)? {
        let (folder, label) = provider.map(|it| (it.path(), it.file_name().to_string_lossy().into_owned()))?;
        let sorts = [
            ("infrastructure", "Infrastructure"),
            ("control-plane", "ControlPlane"),
            ("bootstrap", "Bootstrap"),
            ("ipam", "IPAM"),
        ];
        let (file, sort) = sorts.into_iter().find(|(prefix, _)| label.starts_with(prefix)).unwrap_or(("core", "Core"));
        let (name, url) =
            (label.trim_start_matches(&format!("{file}-")), folder.join(format!("latest/{file}-components.yaml")));
        providers.push(serde_json::json!({ "name": name, "type": format!("{sort}Provider"), "url": url }));
    }
    let config = serde_json::json!({ "providers": providers }).to_string();
    Ok(format!("--config={}", crate::process::write(&scratch("clusterctl")?, "clusterctl.yaml", config)?))
}

/// Variables for MAAS's plain template.
pub fn maas_variables() -> String {
    let of = |role| {
        format!(
            "{role}_MACHINE_IMAGE: {}\n{role}_MACHINE_MINCPU: '2'\n{role}_MACHINE_MINMEMORY: '4096'\n",
            crate::maas::IMAGE
        )
    };
    format!("KUBERNETES_VERSION: v1.34.3\nMAAS_DNS_DOMAIN: maas\n{}{}", of("CONTROL_PLANE"), of("WORKER"))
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
