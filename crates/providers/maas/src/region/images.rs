//! Checks an image before a server is taken for it. MAAS itself would accept a mere prefix of a name, and allocate a
//! server of an architecture that the image does not run on.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use corten_controller::Wait;
use corten_maas_client::{BootResource, Client, Version};
use tokio::{sync::Mutex, time::Instant};

use super::{Region, health::failed};

/// The first release that deploys any image to memory.
const IN_MEMORY_SINCE: (u32, u32) = (3, 5);
const NAMES_SHOWN: usize = 12;

#[derive(Debug, PartialEq)]
pub struct Image {
    /// `os/series`.
    pub name: String,
    pub architectures: Vec<String>,
    /// A whole-disk image, which MAAS cannot run from memory.
    is_disk_image: bool,
}

#[derive(Default)]
pub struct Images(Mutex<Option<Catalogue>>);

pub struct Catalogue {
    read_at: Instant,
    resources: Vec<BootResource>,
    version: Option<Version>,
    checked: HashMap<String, Result<Arc<Image>, Wait>>,
}

impl Region {
    pub async fn image(&self, wanted: &str, in_memory: bool) -> Result<Arc<Image>, Wait> {
        let mut guard = self.images.0.lock().await;
        let catalogue = match guard.take().filter(|catalogue| catalogue.read_at.elapsed() < self.retry_interval()) {
            Some(recent) => recent,
            None => Catalogue::read(&self.client).await?,
        };
        guard.insert(catalogue).image(&self.client, wanted, in_memory).await
    }
}

impl Catalogue {
    pub async fn read(client: &Client) -> Result<Self, Wait> {
        let resources = client.boot_resources().await.map_err(failed(client, "list images"))?;
        Ok(Self { read_at: Instant::now(), resources, version: None, checked: HashMap::new() })
    }

    pub async fn image(&mut self, client: &Client, wanted: &str, in_memory: bool) -> Result<Arc<Image>, Wait> {
        if !self.checked.contains_key(wanted) {
            let checked = self.check(client, wanted).await;
            self.checked.insert(wanted.into(), checked);
        }
        let image = self.checked[wanted].clone()?;
        if in_memory {
            let version = match &self.version {
                Some(version) => version,
                None => self.version.insert(client.version().await.map_err(failed(client, "read its version"))?),
            };
            runs_from_memory(&image, version)?;
        }
        Ok(image)
    }

    async fn check(&self, client: &Client, wanted: &str) -> Result<Arc<Image>, Wait> {
        let resources = &self.resources;
        let name = resolve(wanted, resources)?;
        let (mut seen, mut architectures, mut is_disk_image) = (BTreeSet::new(), Vec::new(), false);
        // An architecture has one resource for each kernel, which all share a root file system.
        for resource in
            resources.iter().filter(|resource| whole_name(resource) == name && seen.insert(architecture(resource)))
        {
            let sets = client.boot_resource(resource.id).await.map_err(failed(client, "read the image"))?.sets;
            if let Some(newest) = sets.values().rfind(|set| set.complete) {
                is_disk_image |= newest.files.values().any(|file| file.filetype.starts_with("root-dd"));
                architectures.push(architecture(resource).to_owned());
            }
        }
        if architectures.is_empty() {
            return Err(Wait::fault(
                "ImageNotReady",
                format!("MAAS is still importing the image {name}; if it has stopped, upload it again"),
            ));
        }
        // MAAS refuses the whole request if it cannot commission one of them.
        let is_usable =
            |name: &String| resources.iter().any(|it| it.name.starts_with("ubuntu/") && architecture(it) == name);
        if architectures.iter().any(is_usable) {
            architectures.retain(is_usable);
        }
        // MAAS 3.2 heeds only the last architecture, so the common one goes last.
        architectures.sort_by(|first, second| second.cmp(first));
        Ok(Arc::new(Image { name, architectures, is_disk_image }))
    }
}

fn whole_name(resource: &BootResource) -> String {
    if resource.name.contains('/') { resource.name.clone() } else { format!("custom/{}", resource.name) }
}

fn architecture(resource: &BootResource) -> &str {
    resource.architecture.split('/').next().unwrap_or_default()
}

fn resolve(wanted: &str, resources: &[BootResource]) -> Result<String, Wait> {
    let is_boot_loader = |name: &String| name.starts_with("grub-") || name.starts_with("pxelinux/");
    let names: BTreeSet<_> = resources.iter().map(whole_name).filter(|name| !is_boot_loader(name)).collect();
    let wanted = wanted.trim();
    let is_wanted =
        |name: &&String| *name == wanted || name.split_once('/').is_some_and(|(_, series)| series == wanted);
    match names.iter().filter(is_wanted).collect::<Vec<_>>()[..] {
        [name] => Ok(name.clone()),
        [] => {
            let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(String::as_str).collect();
            let more = if names.len() > NAMES_SHOWN { " and more" } else { "" };
            let has = if shown.is_empty() { "none".into() } else { shown.join(", ") };
            Err(Wait::fault(
                "ImageNotFound",
                format!(
                    "MAAS has no image {wanted}; upload it, or point to a corrected template and delete this Machine. It has: {has}{more}"
                ),
            ))
        }
        [first, second, ..] => Err(Wait::fault(
            "ImageAmbiguous",
            format!(
                "{wanted} could be {first} or {second}; point to a template with the whole name and delete this Machine"
            ),
        )),
    }
}

fn runs_from_memory(image: &Image, version: &Version) -> Result<(), Wait> {
    let obstacle = if image.is_disk_image {
        format!("{} is a whole-disk image; upload it as a root tarball", image.name)
    } else if version.release().is_some_and(|release| release < IN_MEMORY_SINCE) {
        format!("this is MAAS {}; upgrade it to 3.5 or later", version.version)
    } else {
        return Ok(());
    };
    Err(Wait::fault(
        "InMemoryUnsupported",
        format!(
            "MAAS cannot deploy to memory: {obstacle}, or turn ephemeralDeploy off in the template and delete this Machine"
        ),
    ))
}
