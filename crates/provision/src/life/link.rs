//! A host's hold on its server: the credentials, the connection to the BMC, and the server's identity.

use corten_api::Spec;
use corten_controller::{Pass, Wait};
use corten_redfish::{Error, System};

use super::{Life, Memory, until};
use crate::{
    HostKind, NEW_BOARD, Record,
    access::identity,
    power::Link,
    record::{after, now},
    wanted::is_yes,
};

impl<K: HostKind> Life<K> {
    /// Connects anew when the address or the Secret has changed.
    pub(super) async fn link(
        &self,
        pass: &mut Pass<K::Spec>,
        memory: &mut Memory,
        record: &mut Record,
    ) -> Result<(), Wait> {
        let earlier = memory.link.take();
        let access = K::access(&pass.object)?;
        let name = access.credentials.name();
        // A host that is going, and has given its Secret up, does not take it again.
        if record.credentials != name && !(record.credentials.is_empty() && pass.object.metadata.is_deleting()) {
            self.release_credentials(pass, record).await?;
            record.credentials = name.into();
            self.save(pass, record, &[]).await?;
        }
        let secrets = &self.fleet.secrets;
        if record.credentials == name {
            secrets.protect(&access.credentials, K::SECRET_FINALIZER, true, &pass.waker).await?;
        }
        let secret = secrets.get(&access.credentials, &pass.waker).await?.ok_or_else(|| access.lacks_secret())?;
        let authority = match &access.authority {
            Some(key) => secrets.get(key, &pass.waker).await?,
            None => None,
        };
        let revisions = [Some(&secret), authority.as_ref()].map(|secret| secret.map_or(0, |it| it.metadata.revision()));
        memory.link = match earlier {
            Some(link) if link.access == access && link.revisions == revisions => Some(link),
            // The earlier one lives on until here, and with it what is known of the BMC.
            _ => {
                let (trust, credentials) = access.login(&secret, authority.as_deref(), self.fleet.bundle.as_ref())?;
                let bmc = self.fleet.pool.connect(access.address.clone(), trust, credentials);
                memory.reading = None;
                memory.sent.take_if(|_| earlier.as_ref().is_none_or(|link| link.access != access));
                Some(Link { bmc: bmc.map_err(|error| access.explain(&error))?, access, secret, revisions })
            }
        };
        Ok(())
    }

    /// Succeeds only for the host's own server.
    pub(super) async fn read(
        &self,
        pass: &mut Pass<K::Spec>,
        memory: &mut Memory,
        record: &mut Record,
    ) -> Result<System, Wait> {
        let Some(Link { access, secret, bmc, .. }) = &memory.link else {
            let earlier = memory.reading.clone().and_then(|(power, _)| power.err());
            return Err(earlier.unwrap_or_else(|| corten_controller::Error::Outdated.into()));
        };
        // The client holds refused credentials back too, but forgets them in a restart.
        let (version, pause) = (&secret.metadata.resource_version, self.fleet.settings.bmc_login_pause);
        record.refused.take_if(|(refused, at)| refused != version || until(after(*at, pause)).is_zero());
        let system = if record.refused.is_some() { Err(Error::Unauthorized) } else { bmc.system().await };
        if let Err(Error::Unauthorized) = system {
            record.refused.get_or_insert_with(|| (version.clone(), now()));
        }
        let system = system.map_err(|error| access.explain(&error))?;
        memory.health = system.health().into();

        let seen = identity(&system)?;
        let is_new_board = pass.object.metadata.annotation(NEW_BOARD).is_some_and(is_yes);
        let other = record.server.clone().filter(|known| !known.is_same(&seen));
        if let Some(known) = other.as_ref().filter(|_| !is_new_board) {
            return Err(Wait::fault(
                "ServerChanged",
                format!(
                    "The BMC shows {seen}, but this host is {known}. Correct the address; or, if the board was replaced, annotate the host {NEW_BOARD}=yes"
                ),
            ));
        }
        if !record.enrolled || is_new_board {
            pass.hold().await?;
            self.fleet.registry.claim(&seen, K::Spec::KIND, &pass.object.metadata).await?;
            if let Some(known) = other {
                self.fleet.registry.release(&known, K::Spec::KIND, &pass.object.metadata).await?;
                record.lose_sight();
            }
            (record.server, record.enrolled) = (Some(seen), true);
            if is_new_board {
                self.save(pass, record, &[NEW_BOARD]).await?;
            }
        }
        Ok(system)
    }

    pub(super) async fn let_go(&self, pass: &mut Pass<K::Spec>, record: &mut Record) -> Result<(), Wait> {
        if let Some(server) = &record.server {
            self.fleet.registry.release(server, K::Spec::KIND, &pass.object.metadata).await?;
        }
        self.release_credentials(pass, record).await
    }

    /// Hosts may share a Secret. Each looks before it gives the Secret up, in case it is killed in between, and again
    /// afterwards, in case another has been giving it up too.
    async fn release_credentials(&self, pass: &mut Pass<K::Spec>, record: &mut Record) -> Result<(), Wait> {
        let (secret, own) = (pass.object.metadata.sibling(&record.credentials), pass.object.metadata.name.clone());
        let waker = pass.waker.clone();
        let release = async || {
            let is_shared = self.by_credentials.peek(&secret).iter().any(|host| host.metadata.name != own);
            if is_shared {
                Ok(())
            } else {
                self.fleet.secrets.protect(&secret, K::SECRET_FINALIZER, false, &waker).await
            }
        };
        if !std::mem::take(&mut record.credentials).is_empty() {
            release().await?;
            self.save(pass, record, &[]).await?;
            release().await?;
        }
        Ok(())
    }
}
