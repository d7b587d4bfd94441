//! The providers in this binary, and what each brings.

use clap::ValueEnum;
use corten_api::{
    Kind, Resource,
    admission::{EMPTY_KUBEADM_FIELDS, Mutation},
    beskar7,
    crd::Definition,
    ipam, maas, metal3,
    rbac::Permission,
    steward,
};

/// The kinds that each stand for a server, which must be only one of them.
pub const HOST_KINDS: &[Kind] = &[metal3::Host::KIND, beskar7::PhysicalHost::KIND];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Provider {
    Maas,
    Metal3,
    Hosts,
    Ipam,
    Beskar7,
    Steward,
    Tenants,
}

#[derive(Default)]
pub struct Description {
    pub name: &'static str,
    /// What clusterctl calls it.
    pub label: &'static str,
    pub definitions: Vec<Definition>,
    pub mutations: &'static [Mutation],
    pub permissions: Vec<Permission>,
    /// Another program's service account, by namespace and name, and what it needs on this provider's kinds.
    pub grant: Option<(&'static str, &'static str, Permission)>,
    /// Whether it drives hardware or data that another operator may be driving, and so runs only on our own CRDs.
    pub is_engine: bool,
    pub boots_servers: bool,
    /// A Secret that `corten install` fills from the environment variables of these names.
    pub secret_from_environment: Option<(&'static str, &'static [&'static str])>,
}

impl Provider {
    /// Whether another project's operator can stand in for it, beside our other providers.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Hosts | Self::Tenants)
    }

    pub fn describe(self) -> Description {
        let plain = |name, label, definitions, permissions| Description {
            name,
            label,
            definitions,
            permissions,
            ..Description::default()
        };
        match self {
            Self::Maas => Description {
                mutations: &[EMPTY_KUBEADM_FIELDS],
                secret_from_environment: Some((
                    corten_maas::DEFAULT_SECRET,
                    &[corten_maas::ENDPOINT, corten_maas::API_KEY],
                )),
                ..plain("maas", "infrastructure-maas", maas::definitions(), corten_maas::permissions())
            },
            Self::Metal3 => {
                plain("metal3", "infrastructure-metal3", metal3::definitions(), corten_metal3::permissions())
            }
            Self::Hosts => Description {
                is_engine: true,
                boots_servers: true,
                ..plain("hosts", "infrastructure-metal3", metal3::host_definitions(), corten_hosts::permissions())
            },
            Self::Ipam => plain("ipam", "ipam-metal3", ipam::definitions(), corten_ipam::permissions()),
            Self::Beskar7 => Description {
                mutations: &beskar7::DEFAULTS,
                // It drives its hosts itself.
                is_engine: true,
                boots_servers: true,
                ..plain("beskar7", "infrastructure-beskar7", beskar7::definitions(), corten_beskar7::permissions())
            },
            Self::Steward => Description {
                // From Cluster API 1.14, the kubeadm bootstrap provider reads the control plane object.
                grant: Some((
                    "capi-kubeadm-bootstrap-system",
                    "capi-kubeadm-bootstrap-manager",
                    Permission::read(steward::StewardControlPlane::KIND),
                )),
                ..plain(
                    "steward",
                    "control-plane-steward",
                    steward::provider_definitions(),
                    corten_steward::permissions(),
                )
            },
            Self::Tenants => Description {
                is_engine: true,
                ..plain(
                    "tenants",
                    "control-plane-steward",
                    steward::engine_definitions(),
                    corten_tenants::permissions(),
                )
            },
        }
    }
}

#[derive(clap::Args)]
pub struct Choice {
    /// The providers to use [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    providers: Vec<Provider>,
}

impl Choice {
    pub fn is_explicit(&self) -> bool {
        !self.providers.is_empty()
    }

    /// In a fixed order, each once.
    pub fn providers(&self) -> Vec<Provider> {
        let chosen = |provider: &Provider| self.providers.is_empty() || self.providers.contains(provider);
        Provider::value_variants().iter().copied().filter(chosen).collect()
    }

    pub fn descriptions(&self) -> Vec<Description> {
        self.providers().into_iter().map(Provider::describe).collect()
    }
}
