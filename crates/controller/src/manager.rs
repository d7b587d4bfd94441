//! Holds what controllers share, and runs everything until told to stop.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use axum::Router;
use corten_api::{
    Key, Resource,
    capi::Cluster,
    core::{CRD, EVENT, Lease, MutatingWebhooks, Secret, ValidatingWebhooks, WebhookCaller},
    crd,
    rbac::Permission,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{info, warn};

use crate::{
    Cache, Kube, Leadership, Reconciler, Secrets, Selection, Settings,
    cache::Load,
    events::Events,
    lease::Election,
    listener, metrics, probes,
    reconciler::Runner,
    webhook::certificate::{Authority, CA_SECRET, Callers, Keeper, Served},
};

/// How long passes in progress get to finish. Kubernetes kills a pod after 30 s.
const GRACE: Duration = Duration::from_secs(20);

const FAREWELL: Duration = Duration::from_secs(5);

type Task = BoxFuture<'static, ()>;

/// What the harness itself needs: everywhere, and in its own namespace.
pub fn permissions() -> (Vec<Permission>, Vec<Permission>) {
    let everywhere = vec![
        Permission::read(Secret::KIND),
        Permission::read(Cluster::KIND),
        Permission::read(ValidatingWebhooks::KIND),
        Permission::read(MutatingWebhooks::KIND),
        Permission::read(CRD),
        Permission::new(EVENT, &["create"]),
    ];
    let at_home = vec![
        Permission::new(Secret::KIND, &["create", "patch"]),
        Permission::new(Lease::KIND, &["get", "list", "watch", "create", "patch", "delete"]),
    ];
    (everywhere, at_home)
}

pub struct Manager {
    pub settings: Settings,
    /// Writes only while this replica leads.
    pub kube: Kube,
    pub leadership: Leadership,
    pub secrets: Secrets,
    registry: Registry,
    providers: Vec<&'static str>,
    election: Option<Election>,
    events: Events,
    caches: HashMap<TypeId, Box<dyn Any>>,
    /// Run on every replica, so that a standby's caches are warm.
    services: Vec<Task>,
    /// Run on the leader.
    controllers: Vec<Task>,
    /// Run once the last pass has finished.
    farewells: Vec<Task>,
    served: Arc<Served>,
    /// What the certificate is for, beside the webhooks' names.
    other_hosts: Vec<String>,
    stop: CancellationToken,
    passes: TaskTracker,
}

/// Adds one provider's controllers. They wait only for the caches asked for here, so a provider whose CRDs are
/// missing holds up no other.
pub struct Wiring<'a> {
    pub manager: &'a mut Manager,
    /// For the controllers that are added from now on.
    pub observer: Option<metrics::Observer>,
    needs: Vec<Shared<Task>>,
}

impl Wiring<'_> {
    /// The one cache of this kind.
    pub fn cache<K: Resource>(&mut self) -> Cache<K> {
        self.cache_needing(Load::Listed, "")
    }

    /// Likewise for another project's kind, which is empty for as long as its CRD is not installed.
    pub fn optional_cache<K: Resource>(&mut self) -> Cache<K> {
        self.cache_needing(Load::Absent, "")
    }

    /// Likewise for a kind of which the cluster has many, and only those with these labels are ours.
    pub fn labelled_cache<K: Resource>(&mut self, labels: &str) -> Cache<K> {
        self.cache_needing(Load::Listed, labels)
    }

    fn cache_needing<K: Resource>(&mut self, least: Load, labels: &str) -> Cache<K> {
        let manager = &mut *self.manager;
        let shared = manager.caches.get(&TypeId::of::<K>()).and_then(|cache| cache.downcast_ref().cloned());
        let cache = shared.unwrap_or_else(|| {
            let namespace = manager.settings.namespace.clone().unwrap_or_default();
            let cache = Cache::<K>::new(
                manager.kube.clone(),
                Selection { namespace, labels: labels.into(), ..Selection::default() },
            );
            manager.caches.insert(TypeId::of::<K>(), Box::new(cache.clone()));
            manager.services.push(cache.clone().follow().boxed());
            cache
        });
        self.needs.push(cache.loaded(least).boxed().shared());
        cache
    }

    pub fn control<R: Reconciler>(&mut self, reconciler: R) {
        let (cache, clusters, needs) = (self.cache(), self.optional_cache(), self.needs.clone());
        let manager = &mut *self.manager;
        let runner = Runner {
            reconciler,
            cache,
            clusters,
            observer: self.observer.clone(),
            events: manager.events.clone(),
            watch_filter: manager.settings.watch_filter.clone(),
            retry_interval: manager.settings.retry_interval,
            restore_grace: manager.settings.restore_grace,
            stop: manager.stop.clone(),
            passes: manager.passes.clone(),
        };
        manager.controllers.push(Box::pin(async move {
            futures::future::join_all(needs).await;
            runner.run().await;
        }));
    }
}

impl Manager {
    pub fn new(config: kube::Config, settings: Settings, providers: Vec<&'static str>) -> Result<Self> {
        let ungated = Kube::new(config, Leadership::uncontested())?;
        let lease = Key::new(&settings.system_namespace, &lease_name(&providers, &settings));
        let election =
            settings.leader_elect.then(|| Election::new(ungated.apart(), lease, settings.leader_elect_lease_duration));
        let leadership = election.as_ref().map_or_else(Leadership::uncontested, Election::leadership);
        let kube = ungated.led_by(leadership.clone());

        let (events, send_events) = Events::new(kube.clone());
        let secrets = Secrets::new(kube.clone());
        let mut services = vec![send_events.boxed()];
        services.extend(election.as_ref().map(|election| election.leases.clone().follow().boxed()));
        services.push(secrets.clone().follow(settings.namespace.clone().unwrap_or_default()).boxed());
        if settings.namespace.as_ref().is_some_and(|watched| *watched != settings.system_namespace) {
            services.push(secrets.clone().follow(settings.system_namespace.clone()).boxed());
        }
        Ok(Self {
            settings,
            kube,
            leadership,
            secrets,
            registry: metrics::registry(),
            providers,
            election,
            events,
            caches: HashMap::new(),
            services,
            controllers: Vec::new(),
            farewells: Vec::new(),
            served: Arc::default(),
            other_hosts: Vec::new(),
            stop: CancellationToken::new(),
            passes: TaskTracker::new(),
        })
    }

    pub fn wiring(&mut self) -> Wiring<'_> {
        Wiring { manager: self, observer: None, needs: Vec::new() }
    }

    /// Adds something that every replica runs. The manager stops if it ends.
    pub fn serve(&mut self, service: impl Future + Send + 'static) {
        self.services.push(service.map(drop).boxed());
    }

    /// Adds something to do on an orderly shutdown.
    pub fn on_shutdown(&mut self, farewell: impl Future<Output = ()> + Send + 'static) {
        self.farewells.push(farewell.boxed());
    }

    pub fn serve_http(&mut self, listener: TcpListener, router: Router) {
        self.serve(listener::serve(listener, None, router));
    }

    /// Serves `router` on every replica, with a certificate for `host` from the CA that they share.
    pub fn serve_tls(&mut self, listener: TcpListener, host: Option<&str>, router: Router) -> Result<()> {
        self.other_hosts.extend(host.map(Into::into));
        let tls = Arc::new(self.served.clone().tls()?);
        self.serve(listener::serve(listener, Some(tls.into()), router));
        Ok(())
    }

    /// For metrics of our own.
    pub fn registry(&mut self) -> &mut Registry {
        self.registry_under(metrics::PREFIX)
    }

    pub fn registry_under(&mut self, prefix: &str) -> &mut Registry {
        self.registry.sub_registry_with_prefix(prefix)
    }

    pub fn authority(&self) -> Authority {
        self.served.authority()
    }

    /// Runs until `shutdown` resolves, then lets passes in progress finish. Fails if the Lease is lost.
    pub async fn run(mut self, webhooks: Router, shutdown: impl Future<Output = ()>) -> Result<()> {
        self.add_listeners(webhooks).await?;
        let mut services = JoinSet::from_iter(self.services);
        let lead = async {
            if let Some(election) = &self.election {
                election.win().await;
            }
            metrics::leading();
            let _controllers = JoinSet::from_iter(self.controllers);
            match &self.election {
                Some(election) => election.hold().await,
                None => std::future::pending().await,
            }
        };
        let wind_down = async {
            shutdown.await;
            info!("shutting down");
            self.stop.cancel();
            self.passes.close();
            if timeout(GRACE, self.passes.wait()).await.is_err() {
                warn!("some passes did not finish; the next manager will take them up");
            }
        };
        tokio::select! {
            () = lead => bail!("lost the Lease; exiting so that only the new leader acts"),
            ended = services.join_next() => bail!("a part of the manager stopped: {ended:?}"),
            () = wind_down => {}
        }
        let _ = timeout(FAREWELL, futures::future::join_all(self.farewells)).await;
        if let Some(election) = &self.election {
            election.resign().await;
        }
        Ok(())
    }

    async fn add_listeners(&mut self, webhooks: Router) -> Result<()> {
        let (readiness, ready) = watch::channel(Err("starting".into()));
        let keeper = Keeper {
            kube: self.kube.led_by(Leadership::uncontested()),
            secrets: self.secrets.clone(),
            secret: Key::new(&self.settings.system_namespace, CA_SECRET),
            validating: self.webhook_callers(),
            mutating: self.webhook_callers(),
            crds: self.webhook_callers(),
            life: self.settings.webhook_certificate_life,
            other_hosts: std::mem::take(&mut self.other_hosts),
            served: self.served.clone(),
        };
        self.services.push(keeper.run(readiness).boxed());

        let Settings { webhook_host, webhook_port, health_addr, metrics_bind_addr, .. } = self.settings;
        let listener = listener::bind((webhook_host, webhook_port).into(), "--webhook-port").await?;
        self.serve_tls(listener, None, webhooks)?;

        for (address, flag, router) in [
            (health_addr, "--health-addr", probes::health(ready)),
            (metrics_bind_addr, "--metrics-bind-addr", probes::metrics(std::mem::take(&mut self.registry))),
        ] {
            if let Some(address) = address.0 {
                self.serve_http(listener::bind(address, flag).await?, router);
            }
        }
        Ok(())
    }

    fn webhook_callers<K: WebhookCaller>(&mut self) -> Callers<K> {
        let labels = format!("{} in ({})", crd::PROVIDER, self.providers.join(","));
        let cache =
            Cache::new(self.kube.led_by(Leadership::uncontested()), Selection { labels, ..Selection::default() });
        self.services.push(cache.clone().follow().boxed());
        Callers::new(cache)
    }
}

/// Managers that reconcile different things must not wait for each other.
fn lease_name(providers: &[&str], settings: &Settings) -> String {
    let mut name = format!("corten-{}", providers.join("-"));
    if let Some(namespace) = &settings.namespace {
        name += &format!(".in-{namespace}");
    }
    if let Some(filter) = &settings.watch_filter {
        // A label's value may hold characters that a name may not.
        name += &format!(".filter-{}", &corten_pki::digest(&[filter])[..8]);
    }
    name
}
