//! CoreDNS, kube-proxy and konnectivity's agents. Each object comes with whether it is wanted, so that an add-on that
//! is turned off can be removed.

use std::net::IpAddr;

use corten_api::{
    Resource,
    loose::{CLUSTER_ROLE, ConfigMap, DAEMON_SET, Deployment, Manifest, Service},
    non_empty,
    steward::{AddonImage, Version},
};
use serde_json::json;

use super::{
    Tenant, apart,
    join::{BOOTSTRAPPERS, cluster_binding, group, in_system, readable, service_account},
    konnectivity, mount, probe, unprivileged, yaml,
};

/// The CoreDNS that Kubernetes ships with from each minor version on.
const CORE_DNS: [(u32, &str); 6] =
    [(0, "v1.10.1"), (29, "v1.11.1"), (31, "v1.11.3"), (33, "v1.12.0"), (34, "v1.12.1"), (35, "v1.13.1")];

pub fn manifests(tenant: Tenant, version: &Version, address: IpAddr) -> Vec<(bool, Manifest)> {
    let (addons, off) = (&tenant.object.spec.addons, AddonImage::default());
    let dns = core_dns(tenant, version, addons.core_dns.as_ref().unwrap_or(&off))
        .into_iter()
        .map(|it| (addons.core_dns.is_some(), it));
    let proxy = kube_proxy(tenant, version, address, addons.kube_proxy.as_ref().unwrap_or(&off))
        .into_iter()
        .map(|it| (addons.kube_proxy.is_some(), it));
    dns.chain(proxy).chain(konnectivity::agents(tenant, version, address)).collect()
}

fn core_dns(tenant: Tenant, version: &Version, image: &AddonImage) -> Vec<Manifest> {
    let tag = non_empty(&image.image_tag)
        .or(CORE_DNS.iter().rfind(|(since, _)| version.minor >= *since).map(|(_, tag)| *tag));
    let repository =
        non_empty(&image.image_repository).map_or_else(|| format!("{}/coredns", tenant.registry()), Into::into);
    let corefile = [
        ".:53 {",
        "    errors",
        "    health {\n        lameduck 5s\n    }",
        "    ready",
        &format!("    kubernetes {} in-addr.arpa ip6.arpa {{\n        pods insecure\n        fallthrough in-addr.arpa ip6.arpa\n    }}", tenant.network.domain),
        "    prometheus :9153",
        "    forward . /etc/resolv.conf",
        "    cache 30\n    loop\n    reload\n    loadbalance",
        "}\n",
    ]
    .join("\n");
    let (labels, (account, subject)) = (json!({ "k8s-app": "kube-dns" }), service_account("coredns"));
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];
    let pod = json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "affinity": apart(&labels),
        "tolerations": [{ "key": "CriticalAddonsOnly", "operator": "Exists" }],
        "volumes": [{ "name": "config-volume", "configMap": { "name": "coredns" } }],
        "containers": [{
            "name": "coredns",
            "image": format!("{repository}/coredns:{}", tag.unwrap_or_default()),
            "args": ["-conf", "/etc/coredns/Corefile"],
            "ports": ports.map(|(name, port, protocol)| json!({ "name": name, "containerPort": port, "protocol": protocol })),
            "resources": { "requests": { "cpu": "100m", "memory": "70Mi" }, "limits": { "memory": "170Mi" } },
            "securityContext": unprivileged(),
            "livenessProbe": probe("HTTP", 8080, "/health", 10, 12),
            "readinessProbe": probe("HTTP", 8181, "/ready", 5, 3),
            "volumeMounts": [mount("config-volume", "/etc/coredns")],
        }],
    });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    let service = json!({
        "clusterIP": tenant.network.dns[0],
        "selector": labels,
        "ports": ports.map(|(name, port, protocol)| json!({ "name": name, "port": port, "protocol": protocol })),
    });
    let rules = json!([
        { "apiGroups": [""], "resources": ["endpoints", "services", "pods", "namespaces"], "verbs": ["list", "watch"] },
        { "apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"] },
    ]);
    vec![
        account,
        in_system(CLUSTER_ROLE, "system:coredns", json!({ "rules": rules })),
        cluster_binding("system:coredns", "system:coredns", &[subject]),
        in_system(ConfigMap::KIND, "coredns", json!({ "data": { "Corefile": corefile } })),
        in_system(
            Deployment::KIND,
            "coredns",
            json!({ "spec": { "replicas": 2, "selector": { "matchLabels": labels }, "template": template } }),
        )
        .labelled("k8s-app", "kube-dns"),
        in_system(Service::KIND, "kube-dns", json!({ "spec": service })).labelled("k8s-app", "kube-dns"),
    ]
}

fn kube_proxy(tenant: Tenant, version: &Version, address: IpAddr, image: &AddonImage) -> Vec<Manifest> {
    let secrets = "/var/run/secrets/kubernetes.io/serviceaccount";
    let server = json!({ "server": format!("https://{}", tenant.endpoint(address)), "certificate-authority": format!("{secrets}/ca.crt") });
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "default", "cluster": server }],
        "users": [{ "name": "default", "user": { "tokenFile": format!("{secrets}/token") } }],
        "contexts": [{ "name": "default", "context": { "cluster": "default", "user": "default" } }],
        "current-context": "default",
    });
    let configuration = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clusterCIDR": tenant.network.pods,
        "clientConnection": { "kubeconfig": "/var/lib/kube-proxy/kubeconfig.conf" },
    });
    let data = json!({ "kubeconfig.conf": yaml(&kubeconfig), "config.conf": yaml(&configuration) });
    let tag = non_empty(&image.image_tag).map_or_else(|| version.to_string().replace('+', "_"), Into::into);
    let (labels, (account, subject)) = (json!({ "k8s-app": "kube-proxy" }), service_account("kube-proxy"));
    let pod = json!({
        "serviceAccountName": "kube-proxy",
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "tolerations": [{ "operator": "Exists" }],
        "volumes": [
            { "name": "kube-proxy", "configMap": { "name": "kube-proxy" } },
            { "name": "xtables-lock", "hostPath": { "path": "/run/xtables.lock", "type": "FileOrCreate" } },
            { "name": "lib-modules", "hostPath": { "path": "/lib/modules" } },
        ],
        "containers": [{
            "name": "kube-proxy",
            "image": format!("{}/kube-proxy:{tag}", non_empty(&image.image_repository).unwrap_or(tenant.registry())),
            "command": ["/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--hostname-override=$(NODE_NAME)"],
            "env": [{ "name": "NODE_NAME", "valueFrom": { "fieldRef": { "fieldPath": "spec.nodeName" } } }],
            "securityContext": { "privileged": true },
            "volumeMounts": [mount("kube-proxy", "/var/lib/kube-proxy"), { "name": "xtables-lock", "mountPath": "/run/xtables.lock" }, mount("lib-modules", "/lib/modules")],
        }],
    });
    // It reads its files only when it starts.
    let annotations = json!({ "corten/configuration": corten_pki::digest(&[&data.to_string()])[..16] });
    let template = json!({ "metadata": { "labels": labels, "annotations": annotations }, "spec": pod });
    let set = in_system(
        DAEMON_SET,
        "kube-proxy",
        json!({ "spec": { "selector": { "matchLabels": labels }, "template": template } }),
    );
    let rest = [
        account,
        cluster_binding("kubeadm:node-proxier", "system:node-proxier", &[subject]),
        set.labelled("k8s-app", "kube-proxy"),
    ];
    readable("kube-system", "kube-proxy", data, "kube-proxy", &[group(BOOTSTRAPPERS)]).into_iter().chain(rest).collect()
}
