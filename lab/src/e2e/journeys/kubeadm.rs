//! The server becomes a Beskar7 machine, and a control plane of its own.

use anyhow::Result;
use corten_lab::condition;
use serde_json::{Value, json};

use super::{Journey, RESERVED, SERVER, Share, Timeline};

const CLUSTER: &str = "depot";
const HOST: &str = "PhysicalHost";

impl Journey {
    pub(super) async fn kubeadm(&self) -> Result<()> {
        let variables =
            format!("CLUSTER_APIENDPOINT_HOST: {RESERVED}\nOS_FAMILY: debian\nPROVISIONING_MODE: PreBakedISO\n");
        let flags = ["--flavor=flannel", "--control-plane-machine-count=1", "--worker-machine-count=0"];
        let mut objects = self.generate("beskar7", CLUSTER, &variables, &flags).await?;
        for plane in objects.iter_mut().filter(|object| object["kind"] == "KubeadmControlPlane") {
            let kubeadm = &mut plane["spec"]["kubeadmConfigSpec"];
            // The lab has no kube-vip. A lone server needs none, since its own address can be the endpoint.
            kubeadm.as_object_mut().into_iter().for_each(|all| all.retain(|name, _| name.ends_with("Configuration")));
            // Emulated CPUs are too slow to keep a Lease.
            let alone = json!({ "extraArgs": [{ "name": "leader-elect", "value": "false" }] });
            kubeadm["clusterConfiguration"] = json!({ "controllerManager": alone, "scheduler": alone });
        }
        let (api, is_available) = (&self.api, |host: &Value| host["status"]["state"] == "Available");

        let (mut timeline, boots) =
            (Timeline::start("A Beskar7 machine as a kubeadm control plane"), self.bmc.boots().len());
        self.import(HOST).await?;
        api.until(HOST, SERVER, is_available).await;
        timeline.end(Share::Corten, "`corten hosts import`, and the host is read from its BMC");
        for object in objects {
            api.try_apply(&object, "").await?;
        }
        api.until_all("Machine", |all| all.iter().any(|it| it["spec"]["bootstrap"]["dataSecretName"].is_string()))
            .await;
        timeline.end(Share::Kubernetes, "The Cluster is applied, and Cluster API writes the bootstrap data");
        self.next_boot(boots, &mut timeline, (Share::Corten, "The host is claimed, and powered on")).await?;
        self.qemu.until_console("wiping ").await?;
        timeline.end(Share::Agent, "The agent boots, and inspects the server");
        self.first_boot(boots + 1, &mut timeline).await?;

        self.qemu.until_console("control-plane has initialized successfully").await?;
        timeline.end(Share::Kubernetes, "`kubeadm init`");
        let inside = self.inside(CLUSTER).await?;
        self.until_linked(&inside, |_| format!("b7://default/{SERVER}")).await?;
        timeline.end(Share::Corten, "The Node and the Machine have the providerID");
        self.run_pod(&inside, &mut timeline).await?;
        api.until("Cluster", CLUSTER, |cluster| condition(cluster, "ControlPlaneAvailable")["status"] == "True").await;
        timeline.end(Share::Kubernetes, "Cluster API reports the control plane available");

        self.dismantle(CLUSTER, HOST, is_available, &mut timeline).await?;
        timeline.finish();
        Ok(())
    }
}
