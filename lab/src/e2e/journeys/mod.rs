//! From a powered-off server to a running pod, as a user would go. Only the BMC is simulated.

mod hosted;
mod kubeadm;
mod timeline;

use std::{fs, process::Command, sync::Arc};

use anyhow::{Result, ensure};
use corten_lab::{
    Api, Process, condition,
    kubernetes::{Access, documents},
    metal::{ADDRESS, Build, Qemu, expose, local_volume, output, serve_dhcp},
    pki::Pair,
    rack::{Bmc, PASSWORD, Profile, disks},
    scratch, secret_text, tools,
};
use reqwest::Method;
use serde_json::{Value, json};
use timeline::{Share, Timeline};

use super::{
    containers::{CURL, FLANNEL},
    management::{IMAGE, Management},
    site::chosen,
};

const SERVER: &str = "rack1";
/// What the site's DHCP server always gives it.
const RESERVED: &str = "10.200.0.50";

struct Journey {
    management: Management,
    api: Api,
    qemu: Arc<Qemu>,
    bmc: Bmc,
    /// The arguments of `corten hosts import`.
    sheet: [String; 2],
    version: String,
    /// Of the node image, less the file's ending.
    image_url: String,
    _processes: [Process; 2],
}

pub async fn run(wanted: &[String]) -> Result<()> {
    let (cases, journey) = (chosen(vec!["hosted", "kubeadm"], |name| *name, wanted)?, Journey::prepare().await?);
    for case in cases {
        if case == "hosted" { journey.hosted().await? } else { journey.kubeadm().await? }
    }
    let misdeeds = journey.bmc.read(|state| state.misdeeds.clone());
    ensure!(misdeeds.is_empty(), "{misdeeds:?}");
    Ok(())
}

impl Journey {
    /// Installs the release, and racks the server.
    async fn prepare() -> Result<Self> {
        let management = Management::start().await?;
        let Management { lab, api, workings, .. } = &management;
        workings.node.import(&tools::folder().join("containers.tar"))?;
        let (version, images) = (lab.kubernetes_version().await, scratch("images")?);
        output(
            Command::new("sh")
                .args(["-ec", r#"cp "$0"/node/*.raw.zst "$0"/node/*.sha256 ."#])
                .arg(tools::folder())
                .current_dir(&images),
        )?;
        let mut volume = local_volume("images", &images);
        volume["spec"]["storageClassName"] = json!("images");
        api.apply(volume).await;
        api.apply(json!({ "kind": "Namespace", "metadata": { "name": "corten-system" } })).await;
        let claim = json!({ "storageClassName": "images", "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
        api.within("corten-system")
            .apply(json!({ "kind": "PersistentVolumeClaim", "metadata": { "name": "images" }, "spec": claim }))
            .await;
        let boot = ["--boot-address", ADDRESS, "--boot-external-ip", "--image-claim=images"];
        management.corten(&[&["install", "--image", IMAGE, "--datastore"], &boot[..]].concat()).await?;
        let collector = lab.collect_garbage()?;
        api.until_ready("DataStore", "default").await;

        let qemu = Qemu::new(Build {
            mebibytes: 3072,
            has_two_cores: true,
            controller: "virtio-blk-pci",
            ..Build::default()
        })?;
        let dhcp = serve_dhcp(&[], &[(&qemu.macs[0], RESERVED)])?;
        let (authority, folder) = (Pair::authority()?, scratch("sheet")?);
        let bmc = Bmc::start(Profile::default(), qemu.clone(), &authority.sign(&[ADDRESS])?).await?;
        let sheet = format!(
            "name,bmc,username,password,root disk\n{SERVER},{},admin,{PASSWORD},system\n",
            expose(&bmc.url).await?
        );
        fs::write(folder.join("rack.csv"), sheet)?;
        fs::write(folder.join("ca.pem"), authority.certificate)?;
        Ok(Self {
            api: api.clone(),
            sheet: [format!("{}/rack.csv", folder.display()), format!("--bmc-ca={}/ca.pem", folder.display())],
            image_url: format!("http://{ADDRESS}:6180/images/node-{version}"),
            _processes: [collector, dhcp],
            management,
            qemu,
            bmc,
            version,
        })
    }

    async fn import(&self, kind: &str) -> Result<()> {
        ensure!(!self.bmc.read(|state| state.is_on), "the server is on");
        ensure!(disks::installed(&self.qemu.disk("system")).is_none(), "the server is not blank");
        let [sheet, authority] = &self.sheet;
        self.management.corten(&["hosts", "import", sheet, authority, "--kind", &kind.to_lowercase()]).await
    }

    async fn generate(&self, provider: &str, cluster: &str, variables: &str, flags: &[&str]) -> Result<Vec<Value>> {
        let Self { version, image_url, .. } = self;
        let variables = format!(
            "KUBERNETES_VERSION: {version}\nIMAGE_URL: {image_url}.raw.zst\nFLANNEL_IMAGE: {FLANNEL}\n{variables}"
        );
        self.management.lab.generate(provider, cluster, &variables, &[flags, &["-n", "default"]].concat()).await
    }

    /// Follows the boot after this many, until the firmware hands over. `cause` is the stage that led to it.
    async fn next_boot(&self, boots: usize, timeline: &mut Timeline, cause: (Share, &str)) -> Result<()> {
        self.bmc.until(|state| state.boots.len() > boots).await;
        timeline.end_at(*self.qemu.started.lock(), cause.0, cause.1);
        self.qemu.until_console("BdsDxe: starting").await?;
        timeline.end(Share::Firmware, "The firmware starts a loader");
        Ok(())
    }

    /// Follows the server from the writing of its disk until kubeadm starts.
    async fn first_boot(&self, boots: usize, timeline: &mut Timeline) -> Result<()> {
        self.qemu.until_console("adding the config drive").await?;
        timeline.end(Share::Agent, "The agent writes the image");
        self.next_boot(boots, timeline, (Share::Corten, "The server is restarted")).await?;
        self.qemu.until_console("[preflight]").await?;
        timeline.end(Share::System, "Debian boots, and cloud-init starts kubeadm");
        Ok(())
    }

    /// The API of a cluster.
    async fn inside(&self, cluster: &str) -> Result<Api> {
        let secret = self.api.until("Secret", &format!("{cluster}-kubeconfig"), |_| true).await;
        let kubeconfig = secret_text(&secret, "value");
        let server = documents(&kubeconfig)[0]["clusters"][0]["cluster"]["server"].take();
        Ok(Access::of(&kubeconfig, server.as_str().unwrap_or_default())?.api("default"))
    }

    /// Waits until Cluster API has found the only Machine's Node, and returns that.
    async fn until_linked(&self, inside: &Api, provider_id: impl Fn(&str) -> String) -> Result<Value> {
        let machines =
            self.api.until_all("Machine", |all| all.iter().any(|it| it["status"]["nodeRef"].is_object())).await;
        let name = corten_lab::name(&machines[0]);
        let node = inside.until("Node", name, |_| true).await;
        let ids = [&node, &machines[0]].map(|it| &it["spec"]["providerID"]);
        ensure!(machines.len() == 1 && ids == [&json!(provider_id(name)); 2], "the providerIDs are {ids:?}");
        Ok(node)
    }

    /// Has a pod on the pod network look the API up by name, and ask it who the pod is.
    async fn run_pod(&self, inside: &Api, timeline: &mut Timeline) -> Result<()> {
        inside.until_all("Node", |all| all.iter().any(|node| condition(node, "Ready")["status"] == "True")).await;
        timeline.end(Share::Kubernetes, "kube-proxy and flannel start, and the Node is Ready");
        let script = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
            until curl -fsS -m 20 --cacert ca.crt -H "Authorization: Bearer $(cat token)" -H 'Content-Type: application/json' \
              -d '{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}' \
              https://kubernetes.default/apis/authentication.k8s.io/v1/selfsubjectreviews; do sleep 2; done"#;
        let container = json!({ "name": "ask", "image": CURL, "command": ["sh", "-c", script] });
        let spec =
            json!({ "restartPolicy": "Never", "containers": [container], "tolerations": [{ "operator": "Exists" }] });
        inside.until("ServiceAccount", "default", |_| true).await;
        inside.try_apply(&json!({ "kind": "Pod", "metadata": { "name": "ask" }, "spec": spec }), "").await?;
        let status = inside.until("Pod", "ask", |pod| pod["status"]["phase"] == "Succeeded").await["status"].take();
        ensure!(
            status["podIP"].as_str().is_some_and(|ip| ip.starts_with("10.244.")),
            "the pod has {}",
            status["podIP"]
        );
        let log = inside.request(Method::GET, &format!("{}/ask/log", inside.path("Pod"))).send().await?.text().await?;
        ensure!(log.contains("system:serviceaccount:default:default"), "the pod's log is {log}");
        timeline.end(Share::Kubernetes, "CoreDNS starts, and a pod reaches kubernetes.default");
        Ok(())
    }

    /// Deletes the Cluster, and then the host once it is free and blank.
    async fn dismantle(
        &self,
        cluster: &str,
        kind: &str,
        is_free: impl Fn(&Value) -> bool,
        timeline: &mut Timeline,
    ) -> Result<()> {
        let boots = self.bmc.boots().len();
        self.api.delete("Cluster", cluster).await;
        self.next_boot(boots, timeline, (Share::Corten, "The Cluster is deleted, and the server is restarted")).await?;
        self.qemu.until_console(" done").await?;
        timeline.end(Share::Agent, "The agent boots, and wipes the disk");
        self.api.until(kind, SERVER, |host| host["spec"]["consumerRef"].is_null() && is_free(host)).await;
        timeline.end(Share::Corten, "The server is free");
        self.api.until_all("Pod", |all| all.is_empty()).await;
        timeline.end(Share::Kubernetes, "A hosted control plane's pods stop");
        self.api.until_gone("Cluster", cluster).await;
        timeline.end(Share::Corten, "The Cluster has gone");
        ensure!(disks::installed(&self.qemu.disk("system")).is_none(), "the disk can still be booted");
        self.api.delete(kind, SERVER).await;
        self.api.until_gone(kind, SERVER).await;
        self.bmc.until(|state| !state.is_on).await;
        Ok(())
    }
}
