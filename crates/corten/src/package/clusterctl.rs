//! Five providers with nothing in common but the image, under the names that the Go providers have.

use anyhow::{Result, ensure};
use clap::Parser;
use corten_api::{Resource, core::Secret, loose::Service, to_yaml};
use serde_json::json;

use super::{BOOT_ADDRESS, Files, VERSION, lines, yaml};
use crate::{
    images,
    install::{
        boot::Exposure,
        manifests::{Installation, Placement},
    },
    provider::Provider::{self, Beskar7, Hosts, Ipam, Maas, Metal3, Steward, Tenants},
};

const PACKAGES: [(&str, &[Provider]); 5] = [
    ("capmaas", &[Maas]),
    ("capm3", &[Metal3, Hosts]),
    ("capb7", &[Beskar7]),
    ("metal3-ipam", &[Ipam]),
    ("capi-steward", &[Steward, Tenants]),
];

pub fn files(image: &str) -> Result<Files> {
    let [major, minor] = [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR")].map(str::parse::<u32>);
    let (major, minor) = (major?, minor?);
    // An upgrade needs the installed series too. Every clusterctl from 1.0 to 1.15 takes this contract.
    let series =
        Vec::from_iter((0..=minor).map(|minor| json!({ "major": major, "minor": minor, "contract": "v1beta1" })));
    let metadata = to_yaml(
        &json!({ "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": series }),
    );
    let mut files = Files::new();
    for (short_name, providers) in PACKAGES {
        let label = providers[0].describe().label;
        let (folder, sort) = (format!("clusterctl/{label}/v{VERSION}"), label.rsplit_once('-').unwrap_or_default().0);
        files.push((format!("{folder}/metadata.yaml"), metadata.clone()));
        files.push((format!("{folder}/{sort}-components.yaml"), components(short_name, providers, image)?));
    }
    Ok(files)
}

fn components(short_name: &'static str, providers: &[Provider], image: &str) -> Result<String> {
    let (registry, path) = images::split(image);
    ensure!(!registry.is_empty(), "clusterctl needs an image whose name starts with its registry");
    let engine = providers.get(1).map(|engine| format!("CORTEN_{}", engine.describe().name.to_uppercase()));
    let mut flags = Vec::from_iter(engine.iter().map(|variable| format!("--engines=${{{variable}:=true}}")));
    flags.extend(
        providers
            .contains(&Tenants)
            .then(|| format!("--registry=${{CORTEN_REGISTRY:={}}}", corten_tenants::USUAL_REGISTRY)),
    );
    let boot = match providers.iter().any(|provider| provider.describe().boots_servers) {
        true => Exposure::parse_from(["", "--boot-external-ip", "--boot-address", BOOT_ADDRESS]),
        false => Exposure::default(),
    };
    let installation = Installation {
        namespace: format!("{short_name}-system"),
        providers: providers.iter().map(|provider| provider.describe()).collect(),
        placement: Placement::InCluster { image: format!("${{CORTEN_REGISTRY:={registry}}}/{path}"), flags, boot },
        short_name: Some(short_name),
    };

    let (own, mut manager) = (&installation.providers[0], installation.manager()?);
    let mut text =
        yaml(&installation.manifests()?[..1]) + &yaml(&installation.common()) + &yaml(&installation.of_provider(own));
    text = text.replace("${", "$${");
    if let Some((name, keys)) = own.secret_from_environment {
        let data = serde_json::Map::from_iter(keys.iter().map(|key| (key.to_string(), json!(format!("${{{key}}}")))));
        manager.insert(0, installation.manifest(Secret::KIND, name, json!({ "stringData": data })));
    }
    for service in manager.iter_mut().filter(|manifest| manifest.kind == Service::KIND) {
        let spec = &mut service.object["spec"];
        (spec["type"], spec["loadBalancerIP"]) = (json!("${CORTEN_BOOT_SERVICE_TYPE:=ClusterIP}"), json!(BOOT_ADDRESS));
    }
    // Metal3 and Beskar7 each have a boot server, and so an address, of their own.
    let address = format!("CORTEN_{}_BOOT_ADDRESS", own.name.to_uppercase());
    text += &lines(&manager, "")
        .replace(&format!("[\"{BOOT_ADDRESS}\"]"), &format!("[${{{address}:= }}]"))
        .replace(BOOT_ADDRESS, &format!("${{{address}:=0.0.0.0}}"));
    if let Some(variable) = engine {
        // clusterctl has no conditions. `false` turns the rest of each line into a comment, and any other value only
        // lengthens an anchor's name.
        let objects = lines(&installation.of_provider(&installation.providers[1]), "\0").replace("${", "$${");
        text += &objects.replace('\0', &format!("&engine${{{variable}/false/ #}} "));
    }
    Ok(text)
}
