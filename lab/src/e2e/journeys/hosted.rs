//! The server becomes a Metal3 worker under a hosted control plane.

use anyhow::{Result, ensure};
use corten_lab::{
    condition, hosting::stored_keys, kubernetes::Access, list, metal::ADDRESS, operator::HOST, pki::Pair, secret_text,
};
use serde_json::Value;

use super::{Journey, SERVER, Share, Timeline};

const CLUSTER: &str = "shop";
const FIRST_ADDRESS: &str = "10.200.0.20";

impl Journey {
    pub(super) async fn hosted(&self) -> Result<()> {
        let variables = format!(
            "IMAGE_CHECKSUM: {}.sha256\nIMAGE_FORMAT: raw\nNODE_NIC: enp1s0\n\
             NODE_IP_START: {FIRST_ADDRESS}\nNODE_IP_END: 10.200.0.29\nNODE_GATEWAY: {ADDRESS}\nNODE_DNS: {ADDRESS}\n\
             CONTROL_PLANE_SERVICE_TYPE: NodePort\nCONTROL_PLANE_ADDRESS: {ADDRESS}\nCONTROL_PLANE_PORT: '30443'\n",
            self.image_url
        );
        let objects = self
            .generate("metal3", CLUSTER, &variables, &["--flavor=hosted-flannel", "--worker-machine-count=1"])
            .await?;
        let (api, is_available) = (&self.api, |host: &Value| host["status"]["provisioning"]["state"] == "available");

        let (mut timeline, boots) =
            (Timeline::start("A Metal3 worker under a hosted control plane"), self.bmc.boots().len());
        self.import(HOST).await?;
        self.next_boot(boots, &mut timeline, (Share::Corten, "`corten hosts import`, and the server is powered on"))
            .await?;
        api.until(HOST, SERVER, is_available).await;
        timeline.end(Share::Agent, "The agent boots, and inspects the server");

        for object in objects {
            api.try_apply(&object, "").await?;
        }
        api.until_all("Pod", |all| !all.is_empty()).await;
        timeline.end(Share::Corten, "The Cluster is applied, and its control plane has certificates and storage");
        api.until_all("Pod", |all| all.iter().any(|pod| condition(pod, "Ready")["status"] == "True")).await;
        timeline.end(Share::Kubernetes, "Its pods start");
        api.until_ready("StewardControlPlane", &format!("{CLUSTER}-control-plane")).await;
        timeline.end(Share::Corten, "It is made ready for workers");
        api.until_all("Machine", |all| all.iter().any(|it| it["spec"]["bootstrap"]["dataSecretName"].is_string()))
            .await;
        timeline.end(Share::Kubernetes, "Cluster API writes the bootstrap data");
        api.until(HOST, SERVER, |host| host["status"]["provisioning"]["state"] == "provisioning").await;
        timeline.end(Share::Corten, "The host is claimed, and given an address");
        self.first_boot(boots + 1, &mut timeline).await?;

        let inside = self.inside(CLUSTER).await?;
        inside.until_all("Node", |all| !all.is_empty()).await;
        timeline.end(Share::Kubernetes, "`kubeadm join` registers the Node");
        let node = self.until_linked(&inside, |machine| format!("metal3://default/{SERVER}/{machine}")).await?;
        timeline.end(Share::Corten, "The Node and the Machine have the providerID");
        let addresses = list(&node["status"]["addresses"]);
        ensure!(addresses.iter().any(|it| it["address"] == FIRST_ADDRESS), "the Node has {addresses:?}");
        self.run_pod(&inside, &mut timeline).await?;

        ensure!(self.tenants_keys().await?.contains("/pods/default/ask"), "the pod is not in the datastore");
        self.dismantle(CLUSTER, HOST, is_available, &mut timeline).await?;
        for kind in ["IPAddress", "IPClaim", "IPPool", "Metal3Data", "TenantControlPlane", "Pod", "Secret"] {
            let is_the_clusters = |it: &&Value| corten_lab::name(it).starts_with(CLUSTER);
            api.until_all(kind, |all| !all.iter().any(is_the_clusters)).await;
        }
        // Only the note of which namespace has had its user outlives a tenant.
        let keys = self.tenants_keys().await?;
        let left = keys.split(char::is_control).find(|key| key.contains(CLUSTER) && !key.contains("corten/homes/"));
        ensure!(left.is_none(), "the tenant's data is still there: {left:?}");
        timeline.finish();
        Ok(())
    }

    async fn tenants_keys(&self) -> Result<String> {
        let secret = self.api.within("corten-system").get("Secret", "corten-etcd-root").await;
        let [authority, certificate, key] = ["ca.crt", "tls.crt", "tls.key"].map(|key| secret_text(&secret, key));
        let url = "https://corten-etcd-0.corten-etcd.corten-system.svc:2379".into();
        stored_keys(&Access { url, authority, client: Some(Pair { certificate, key }), ..Access::default() }).await
    }
}
