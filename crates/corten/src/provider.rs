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
}

pub struct Description {
    pub name: &'static str,
    /// What clusterctl calls it.
    pub label: &'static str,
    pub definitions: Vec<Definition>,
    pub mutations: &'static [Mutation],
    pub permissions: Vec<Permission>,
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
