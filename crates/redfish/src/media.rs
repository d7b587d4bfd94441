//! Virtual media. The BMC itself fetches the image, for as long as it is inserted.

use serde_json::{Value, json};
use url::{Position, Url};

use crate::{
    Bmc, Error, System,
    http::{action, link, list, text},
};

impl Bmc {
    /// Leaves these images, and no others, in the first drives that take them: on some BMCs only the very first boots.
    /// Those after the first `needed` are left out if there is no drive for them.
    pub async fn insert(&self, system: &System, images: &[Url], needed: usize) -> Result<(), Error> {
        let drives = self.drives(system).await?;
        let lack = |number| {
            let what = if number == 0 {
                "no virtual CD drive, which may need a licence"
            } else {
                "no second virtual CD drive"
            };
            Error::Unfit(format!("the BMC has {what}"))
        };
        if drives.len() < needed {
            return Err(lack(drives.len()));
        }
        self.empty(&drives).await?;
        let mut free = drives.iter();
        for (number, image) in images.iter().enumerate() {
            let mut outcome = Err(lack(number));
            for drive in &mut free {
                let tried = self.load(drive, image).await;
                // A drive that is not for us says the least.
                if outcome.as_ref().is_err_and(|error| matches!(error.status(), Some(405) | None)) {
                    outcome = tried.clone();
                }
                if !tried.as_ref().is_err_and(|error| error.is_objection() && !error.misses_image()) {
                    outcome = tried;
                    break;
                }
            }
            if number < needed {
                outcome?;
            }
        }
        Ok(())
    }

    pub async fn has_virtual_cd(&self, system: &System) -> Result<bool, Error> {
        Ok(!self.drives(system).await?.is_empty())
    }

    pub async fn eject(&self, system: &System) -> Result<(), Error> {
        self.empty(&self.drives(system).await?).await
    }

    /// The drives that take a CD, the likeliest to boot first.
    pub async fn drives(&self, system: &System) -> Result<Vec<Value>, Error> {
        let mut drives = self.drives_of(&system.0).await?;
        for manager in system.managers() {
            if drives.is_empty() {
                drives = self.drives_of(&self.follow(manager).await?).await?;
            }
        }
        // Lenovo keeps some for its console and its own storage.
        let is_internal = |drive: &Value| ["Remote", "RDOC"].iter().any(|name| text(&drive["Id"]).starts_with(name));
        drives.sort_by_key(|drive| (!takes(drive, "CD"), is_internal(drive)));
        Ok(drives)
    }

    async fn drives_of(&self, owner: &Value) -> Result<Vec<Value>, Error> {
        let collection = self.follow(&owner["VirtualMedia"]).await?;
        let older_supermicro = self.follow(&collection["Oem"]["Supermicro"]["VirtualMediaConfig"]).await?;
        if action(&older_supermicro["Actions"], "IsoConfig.Mount").is_some() {
            return Ok(vec![older_supermicro]);
        }
        let mut drives = self.members(&collection).await?;
        drives.retain(|drive| takes(drive, "CD") || takes(drive, "DVD"));
        Ok(drives)
    }

    async fn empty(&self, drives: &[Value]) -> Result<(), Error> {
        for drive in drives {
            let ejected = match action(&drive["Actions"], "IsoConfig.UnMount") {
                Some(unmount) => self.post(unmount, &json!({})).await,
                None if !is_loaded(drive) => continue,
                None => match action(&drive["Actions"], "VirtualMedia.EjectMedia") {
                    Some(eject) => self.post(eject, &json!({})).await,
                    None => self.patch(path(drive), &json!({ "Image": null, "Inserted": false })).await,
                },
            };
            // It may have been empty already.
            if let Err(error) = ejected
                && (!error.is_objection() || is_loaded(&self.get(path(drive)).await?))
            {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn load(&self, drive: &Value, image: &Url) -> Result<(), Error> {
        if let Some(mount) = action(&drive["Actions"], "IsoConfig.Mount") {
            let place = json!({ "Host": image[..Position::BeforePath], "Path": image[Position::BeforePath..] });
            self.patch(path(drive), &place).await?;
            return self.post(mount, &json!({})).await;
        }
        match action(&drive["Actions"], "VirtualMedia.InsertMedia") {
            Some(insert) => self.insert_as_asked(insert, image).await?,
            None => {
                let body = json!({ "Image": image.as_str(), "Inserted": true, "WriteProtected": true });
                self.patch(path(drive), &body).await?;
            }
        }
        for _ in 0..3 {
            if is_loaded(&self.get(path(drive)).await?) {
                return Ok(());
            }
            tokio::time::sleep(self.timing.pause).await;
        }
        Err(Error::Unfit("the BMC agreed to insert the image, but its drive stays empty".into()))
    }

    /// What one BMC demands another refuses, so nothing is added until an error names it.
    async fn insert_as_asked(&self, target: &str, image: &Url) -> Result<(), Error> {
        let protocol = image.scheme().to_uppercase();
        let extras = [
            ("TransferProtocolType", protocol.as_str()),
            ("TransferMethod", "Stream"),
            ("UserName", "none"),
            ("Password", "none"),
        ];
        let mut body = json!({ "Image": image.as_str() });
        loop {
            let Err(error) = self.post(target, &body).await else { return Ok(()) };
            let asked: Vec<_> =
                extras.iter().filter(|(name, _)| error.mentions(name) && body[name].is_null()).collect();
            if asked.is_empty() {
                return Err(error);
            }
            asked.into_iter().for_each(|(name, value)| body[name] = json!(value));
        }
    }
}

fn path(drive: &Value) -> &str {
    link(drive).unwrap_or_default()
}

fn takes(drive: &Value, medium: &str) -> bool {
    list(&drive["MediaTypes"]).iter().any(|it| it == medium)
}

fn is_loaded(drive: &Value) -> bool {
    drive["Inserted"].as_bool().unwrap_or_else(|| !text(&drive["Image"]).is_empty())
}
