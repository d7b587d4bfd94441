//! Marks the servers that a Go provider allocated, which is the one way for them to become corten's.

use std::{collections::HashMap, sync::Arc};

use corten_api::{
    Key, Meta, Resource, capi,
    core::Secret,
    loose::Any,
    maas::{MaasCluster, MaasMachine},
};
use corten_controller::{Kube, Patch, Selection, Wait};
use corten_maas_client::SystemId;
use serde_json::json;

use crate::{
    allocation::{ANNOTATION, Allocation, Ownership, server_of},
    credentials::secret_of,
    session::Session,
};

async fn ownership(
    session: &Session,
    id: &SystemId,
    meta: &Meta,
    allocation: Option<&Allocation>,
) -> Result<Ownership, Wait> {
    let server = session.client.machine(id).await.map_err(session.failed("read a server"))?;
    Ok(Ownership::of(server.as_ref(), meta, allocation, &session.user.username))
}

/// A server that is yet to be marked.
pub struct Unmarked {
    pub server: SystemId,
    machine: Meta,
    allocation: Option<Allocation>,
    session: Arc<Session>,
    secret: Option<Key>,
}

#[derive(Default)]
pub struct Survey {
    pub unmarked: Vec<Unmarked>,
    /// Machines whose server cannot be shown to be theirs, and why. corten will only watch those.
    pub unproven: Vec<String>,
}

/// Reads only. `usual` holds the credentials of clusters that name none.
pub async fn survey(kube: &Kube, usual: Option<&Secret>) -> Result<Survey, Wait> {
    let clusters: Vec<MaasCluster> = kube.list(MaasCluster::KIND, &Selection::default()).await?;
    let secrets: HashMap<_, _> =
        clusters.iter().filter_map(|it| Some((capi::cluster_of(&it.metadata)?, secret_of(it)?))).collect();
    let (mut survey, mut sessions, mut users) = (Survey::default(), HashMap::new(), HashMap::<_, Vec<_>>::new());
    for machine in kube.list::<MaasMachine>(MaasMachine::KIND, &Selection::default()).await? {
        let secret = capi::cluster_of(&machine.metadata).and_then(|cluster| secrets.get(&cluster).cloned());
        if !sessions.contains_key(&secret) {
            let own: Option<Secret> = if let Some(key) = &secret { kube.get(Secret::KIND, key).await? } else { None };
            let session = Session::open(if secret.is_some() { own.as_ref() } else { usual }).await?;
            sessions.insert(secret.clone(), Arc::new(session));
        }
        let (allocation, session) = (Allocation::read(&machine.metadata)?, sessions[&secret].clone());
        if let Some(server) = server_of(&machine, allocation.as_ref())? {
            let place = (session.client.endpoint().to_string(), server.clone());
            users.entry(place).or_default().push(Unmarked {
                server,
                machine: machine.metadata,
                allocation,
                session,
                secret,
            });
        }
    }
    for mut sharing in users.into_values() {
        let names = sharing.iter().map(|it| it.machine.key().to_string()).collect::<Vec<_>>().join(" and ");
        let (one, is_shared) = (sharing.remove(0), !sharing.is_empty());
        match ownership(&one.session, &one.server, &one.machine, one.allocation.as_ref()).await? {
            _ if is_shared => survey.unproven.push(format!("{names} name one server, {}", one.server)),
            Ownership::Ours => {}
            Ownership::Unproven => survey.unmarked.push(one),
            Ownership::NotOurs => survey.unproven.push(format!(
                "{names} names server {}, which {} does not hold",
                one.server, one.session.user.username
            )),
        }
    }
    survey.unproven.sort();
    Ok(survey)
}

impl Unmarked {
    /// The record comes first, so that a second try makes the same mark.
    pub async fn mark(self, kube: &Kube) -> Result<(), Wait> {
        let (Session { client, user }, secret) = (&*self.session, &self.secret);
        let allocation = self.allocation.unwrap_or_else(|| Allocation {
            token: corten_pki::random_token(),
            endpoint: client.endpoint().to_string(),
            user: user.username.clone(),
            secret: secret.as_ref().map(|key| key.name().into()),
            server: Some(self.server.clone()),
            ..Allocation::default()
        });
        let patch = json!({ "metadata": { "annotations": { ANNOTATION: json!(allocation).to_string() } } });
        kube.patch::<Any>(MaasMachine::KIND, &self.machine, Patch::Merge(patch)).await?;
        if ownership(&self.session, &self.server, &self.machine, Some(&allocation)).await? == Ownership::Unproven {
            let marked = client.annotate(&self.server, allocation.mark(&self.machine).annotations()).await;
            marked.map_err(self.session.failed("mark a server"))?;
        }
        Ok(())
    }
}
