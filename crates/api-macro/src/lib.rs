//! `#[shape]` gives a Rust type the JSON form of a Kubernetes object.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Field, Type, parse_macro_input, parse_quote};

/// Derives JSON and a schema with camelCase names.
///
/// `Option`, `Vec` and `BTreeMap` fields may be absent, and are left out when empty. `#[required]` takes that away,
/// and `#[optional]` gives it to a field of another type.
///
/// `#[shape(view)]` is for part of another project's kind: it has no schema, and every field may be absent.
#[proc_macro_attribute]
pub fn shape(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let view = arguments.to_string() == "view";
    let mut item = parse_macro_input!(item as DeriveInput);
    let schema = (!view).then(|| quote!(::schemars::JsonSchema));
    let particular = if let Data::Struct(data) = &mut item.data {
        data.fields.iter_mut().for_each(|field| settle_absence(field, view));
        quote!(#[derive(Default)] #[serde(rename_all = "camelCase")])
    } else {
        quote!(#[derive(Copy, Eq)])
    };
    quote!(#[derive(Clone, Debug, PartialEq, ::serde::Serialize, ::serde::Deserialize, #schema)] #particular #item)
        .into()
}

fn settle_absence(field: &mut Field, view: bool) {
    let mut take = |marker: &str| field.attrs.extract_if(.., |attribute| attribute.path().is_ident(marker)).count() > 0;
    let (required, optional) = (take("required"), take("optional"));
    let is = |container| matches!(&field.ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|name| name.ident == container));
    let can_be_empty = ["Option", "Vec", "BTreeMap"].into_iter().any(is);
    if is("Vec") {
        field.attrs.push(parse_quote!(#[serde(deserialize_with = "crate::exact")]));
    }
    if !required && (view || optional || can_be_empty) {
        field.attrs.push(parse_quote!(#[serde(default, skip_serializing_if = "crate::is_default")]));
    }
}
