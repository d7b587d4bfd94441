//! Cluster API's part, for the api tier: it makes the objects that core would, with the same owners and labels.

use serde_json::{Value, json};

use crate::{Api, name};

/// In every machine's bootstrap data, so that a leak can be searched for.
pub const BOOTSTRAP_DATA: &str = "#cloud-config\njoin-token: hush-bootstrap\n";

impl Api {
    fn reference(&self, kind: &str, name: &str) -> Value {
        let version = self.api_version(kind);
        if self.api_version("Cluster").ends_with("v1beta1") {
            json!({ "apiVersion": version, "kind": kind, "name": name })
        } else {
            json!({ "apiGroup": version.split('/').next(), "kind": kind, "name": name })
        }
    }

    /// Creates a Cluster for `infrastructure`, which needs only a kind, a name and a spec. `spec` adds to the Cluster's.
    pub async fn play_cluster(&self, mut infrastructure: Value, mut spec: Value) {
        let cluster = name(&infrastructure).to_owned();
        spec["infrastructureRef"] = self.reference(infrastructure["kind"].as_str().unwrap_or_default(), &cluster);
        let owner = self.apply(json!({ "kind": "Cluster", "metadata": { "name": cluster }, "spec": spec })).await;
        adopt(&mut infrastructure, &owner, &cluster);
        self.apply(infrastructure).await;
    }

    /// Waits for the InfraCluster, and then marks the Cluster's infrastructure as provisioned.
    pub async fn play_provisioned(&self, kind: &str, cluster: &str) -> Value {
        let infrastructure =
            self.until(kind, cluster, |object| object["status"]["initialization"]["provisioned"] == true).await;
        let old = self.api_version("Cluster").ends_with("v1beta1");
        let status = if old {
            json!({ "infrastructureReady": true })
        } else {
            json!({ "initialization": { "infrastructureProvisioned": true } })
        };
        self.set_status("Cluster", cluster, status).await;
        infrastructure
    }

    /// Creates a Machine with bootstrap data for `infrastructure`. `spec` adds to the Machine's.
    pub async fn play_machine(&self, cluster: &str, mut infrastructure: Value, mut spec: Value) {
        let machine = name(&infrastructure).to_owned();
        if spec["bootstrap"].is_null() {
            self.apply_secret(&machine, json!({ "value": BOOTSTRAP_DATA, "format": "cloud-config" })).await;
            spec["bootstrap"] =
                json!({ "dataSecretName": machine, "configRef": self.reference("KubeadmConfig", &machine) });
        }
        spec["clusterName"] = json!(cluster);
        spec["infrastructureRef"] = self.reference(infrastructure["kind"].as_str().unwrap_or_default(), &machine);
        let mut metadata = json!({ "name": machine, "labels": infrastructure["metadata"]["labels"] });
        metadata["labels"]["cluster.x-k8s.io/cluster-name"] = json!(cluster);
        let owner = self.apply(json!({ "kind": "Machine", "metadata": metadata, "spec": spec })).await;
        adopt(&mut infrastructure, &owner, cluster);
        self.apply(infrastructure).await;
    }

    /// Makes this API server stand for the cluster's own as well, so its Nodes need names of their own.
    pub async fn play_kubeconfig(&self, cluster: &str) {
        self.apply_secret(&format!("{cluster}-kubeconfig"), json!({ "value": self.access.kubeconfig() })).await;
    }
}

/// Gives an object the owner and the label that core would.
pub fn adopt(object: &mut Value, owner: &Value, cluster: &str) {
    object["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = json!(cluster);
    object["metadata"]["ownerReferences"] = json!([{ "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"] }]);
}
