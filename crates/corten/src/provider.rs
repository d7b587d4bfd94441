//! The providers in this binary, and what each brings.

use clap::ValueEnum;
use corten_api::{
    admission::{EMPTY_KUBEADM_FIELDS, Mutation},
    crd::Definition,
    rbac::Permission,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Provider {
    Maas,
    Metal3,
    Ipam,
}

pub struct Description {
    pub name: &'static str,
    /// What clusterctl calls it.
    pub label: &'static str,
    pub definitions: Vec<Definition>,
    pub mutations: &'static [Mutation],
    pub permissions: Vec<Permission>,
    /// A Secret that `corten install` fills from the environment variables of these names.
    pub secret_from_environment: Option<(&'static str, &'static [&'static str])>,
}

impl Provider {
    pub fn describe(self) -> Description {
        match self {
            Self::Maas => Description {
                name: "maas",
                label: "infrastructure-maas",
                definitions: corten_api::maas::definitions(),
                mutations: &[EMPTY_KUBEADM_FIELDS],
                permissions: corten_maas::permissions(),
                secret_from_environment: Some((
                    corten_maas::DEFAULT_SECRET,
                    &[corten_maas::ENDPOINT, corten_maas::API_KEY],
                )),
            },
            Self::Metal3 => Description {
                name: "metal3",
                label: "infrastructure-metal3",
                definitions: corten_api::metal3::definitions(),
                mutations: &[],
                permissions: corten_metal3::permissions(),
                secret_from_environment: None,
            },
            Self::Ipam => Description {
                name: "ipam",
                label: "ipam-metal3",
                definitions: corten_api::ipam::definitions(),
                mutations: &[],
                permissions: corten_ipam::permissions(),
                secret_from_environment: None,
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
    /// In a fixed order, each once.
    pub fn providers(&self) -> Vec<Provider> {
        let chosen = |provider: &Provider| self.providers.is_empty() || self.providers.contains(provider);
        Provider::value_variants().iter().copied().filter(chosen).collect()
    }

    pub fn descriptions(&self) -> Vec<Description> {
        self.providers().into_iter().map(Provider::describe).collect()
    }
}
