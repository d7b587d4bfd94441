//! One host of a spreadsheet, from cells as people type them.

use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv6Addr,
};

use corten_api::{
    bmc::Method,
    metal3::{Bmc, RootDeviceHints},
    validation::{check_label, check_name},
};
use url::{Host, Url};

use super::sheet::{COLUMNS, Sheet, letter};

#[derive(PartialEq)]
pub struct Row {
    pub name: String,
    pub bmc: Address,
    pub login: Login,
    pub mac: Option<String>,
    pub root_disk: Option<RootDeviceHints>,
    pub zone: Option<String>,
    pub labels: BTreeMap<String, String>,
}

#[derive(PartialEq)]
pub struct Address {
    /// With a scheme that says how the server boots.
    pub with_driver: String,
    pub url: Url,
    method: Method,
}

#[derive(PartialEq)]
pub enum Login {
    Given { username: String, password: String },
    Secret(String),
}

/// Each with its number. On any problem, returns them all. None quotes its cell, which may be part of a password.
pub fn read(sheet: &Sheet, needs_mac: bool) -> Result<Vec<(usize, Row)>, Vec<String>> {
    let (mut rows, mut problems, mut first) = (Vec::<(usize, Row)>::new(), Vec::new(), HashMap::new());
    for (number, cells) in &sheet.rows {
        let mut tell =
            |column: &str, why: &str| problems.push(format!("row {number}, {}: {why}", sheet.describe(column)));
        if let Some(place) =
            cells.iter().rposition(|cell| !cell.is_empty()).filter(|place| *place >= sheet.headers.len())
        {
            problems.push(format!(
                "row {number}, column {}: this is beyond the header; put quotes around a cell that holds the separator",
                letter(place)
            ));
            continue;
        }
        let Some(row) = Row::read(|column| sheet.cell(cells, column), needs_mac, &mut tell) else { continue };
        if first.get(&("name", row.name.clone())).is_some_and(|index: &usize| rows[*index].1 == row) {
            continue;
        }
        let identities = [
            ("name", Some(row.name.clone())),
            ("bmc", Some(corten_api::bmc::place(&row.bmc.url).into())),
            ("mac", row.mac.clone()),
        ];
        for (column, value) in identities.into_iter().filter_map(|(column, value)| Some((column, value?))) {
            match *first.entry((column, value)).or_insert(rows.len()) {
                earlier if earlier < rows.len() => tell(column, &format!("row {} has the same", rows[earlier].0)),
                _ => {}
            }
        }
        rows.push((*number, row));
    }
    if problems.is_empty() { Ok(rows) } else { Err(problems) }
}

impl Row {
    fn read<'a>(cell: impl Fn(&str) -> &'a str, needs_mac: bool, tell: &mut impl FnMut(&str, &str)) -> Option<Self> {
        let spoiled =
            Vec::from_iter(COLUMNS.into_iter().filter_map(|column| Some((column, damage(column, cell(column))?))));
        if !spoiled.is_empty() {
            spoiled.into_iter().for_each(|(column, why)| tell(column, why));
            return None;
        }
        let given = |column| Some(cell(column)).filter(|text| !text.is_empty());
        let required = |column| given(column).ok_or("is empty".to_owned());
        let name = required("name").and_then(object_name);
        let bmc = required("bmc").and_then(address);
        let mac = match given("mac") {
            None if needs_mac && bmc.as_ref().is_ok_and(|it| it.method == Method::Network) => {
                Err("is needed to boot from the network".into())
            }
            text => text.map(mac).transpose(),
        };
        let zone =
            given("zone").map(|zone| check_label("zone", zone).map(|()| zone.into()).map_err(String::from)).transpose();
        let (root_disk, labels) = (given("root disk").map(root_disk).transpose(), labels(cell("labels")));
        let login = match given("secret") {
            Some(_) if given("password").is_some() => Err(("secret", "give this or a password, not both".into())),
            Some(name) => object_name(name).map(Login::Secret).map_err(|why| ("secret", why)),
            None => match ["username", "password"].map(|column| required(column).map_err(|why| (column, why))) {
                [Ok(username), Ok(password)] => {
                    Ok(Login::Given { username: username.into(), password: password.into() })
                }
                [Err(problem), _] | [_, Err(problem)] => Err(problem),
            },
        };
        let problems = [
            name.as_ref().err().map(|why| ("name", why)),
            bmc.as_ref().err().map(|why| ("bmc", why)),
            login.as_ref().err().map(|(column, why)| (*column, why)),
            mac.as_ref().err().map(|why| ("mac", why)),
            root_disk.as_ref().err().map(|why| ("root disk", why)),
            zone.as_ref().err().map(|why| ("zone", why)),
            labels.as_ref().err().map(|why| ("labels", why)),
        ];
        problems.into_iter().flatten().for_each(|(column, why)| tell(column, why));
        Some(Self {
            name: name.ok()?,
            bmc: bmc.ok()?,
            login: login.ok()?,
            mac: mac.ok()?,
            root_disk: root_disk.ok()?,
            zone: zone.ok()?,
            labels: labels.ok()?,
        })
    }
}

/// What saving has done to a cell, so that nobody can tell what was typed.
fn damage(column: &str, text: &str) -> Option<&'static str> {
    let is_digits =
        |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
    match () {
        () if text.contains('\u{fffd}') => Some("has a letter that is not UTF-8; save the file as CSV UTF-8"),
        () if column != "labels" && text.contains(char::is_control) => {
            Some("has a line break or another control character")
        }
        () if text.split_once("E+").is_some_and(|(digits, power)| is_digits(digits) && is_digits(power))
            || ["#NAME?", "#N/A", "#REF!", "#VALUE!", "#ERROR!"].contains(&text) =>
        {
            Some("the spreadsheet took this for a number or a formula; format the column as text, and type it again")
        }
        () => None,
    }
}

fn object_name(text: &str) -> Result<String, String> {
    let name = text.to_lowercase();
    check_name(&name).and(check_name(&format!("{name}-bmc"))).map(|()| name).map_err(|why| why.into())
}

fn address(text: &str) -> Result<Address, String> {
    let (scheme, rest) =
        text.split_once("://").map_or((String::new(), text), |(scheme, rest)| (scheme.to_lowercase(), rest));
    let rest = if rest.parse::<Ipv6Addr>().is_ok() { format!("[{rest}]") } else { rest.trim_end_matches('/').into() };
    let with_driver = match scheme.as_str() {
        "" | "https" => format!("redfish-virtualmedia://{rest}"),
        "http" => format!("redfish-virtualmedia+http://{rest}"),
        _ => format!("{scheme}://{rest}"),
    };
    let (url, method) = Bmc { address: with_driver.clone(), ..Bmc::default() }.endpoint().map_err(|bad| bad.why())?;
    match url.host() {
        // A URL would take 010 for octal, and 10.0.7 for 10.0.0.7.
        Some(Host::Ipv4(ip)) if rest.split([':', '/']).next() != Some(&ip.to_string()) => {
            Err("is not four plain numbers such as 10.0.0.7".into())
        }
        Some(Host::Domain(name)) if check_name(name.trim_end_matches('.')).is_err() => {
            Err("is neither an IP address nor a host name".into())
        }
        _ if (url.path() != "/" && !url.path().starts_with("/redfish")) || url.query().or(url.fragment()).is_some() => {
            Err("may have no path but a server's, such as /redfish/v1/Systems/1".into())
        }
        _ => Ok(Address { with_driver, url, method }),
    }
}

fn mac(text: &str) -> Result<String, String> {
    let parts = Vec::from_iter(text.split([':', '-', '.', ' ']));
    let digits = parts.concat().to_lowercase();
    let is_even = parts.iter().all(|part| part.len() == parts[0].len() && part.len() % 2 == 0);
    let pairs = Vec::from_iter(digits.as_bytes().chunks(2).map(String::from_utf8_lossy)).join(":");
    corten_api::bmc::mac(&pairs).filter(|_| is_even).ok_or("is not one MAC address of twelve hex digits".into())
}

fn root_disk(text: &str) -> Result<RootDeviceHints, String> {
    let is_kernels =
        ["sd", "vd", "nvme"].iter().any(|prefix| text.starts_with(prefix)) && text.len() <= "nvme10n10".len();
    let named = |device_name| Ok(RootDeviceHints { device_name, ..RootDeviceHints::default() });
    match text {
        _ if text.contains(char::is_whitespace) => {
            Err("is not one device, such as /dev/nvme0n1, or one serial number".into())
        }
        _ if text.starts_with("/dev/disk/") && !text.starts_with("/dev/disk/by-path/") => {
            Err("may be under /dev/disk only by-path; give that, or the serial number".into())
        }
        _ if text.starts_with("/dev/") => named(text.into()),
        _ if is_kernels => named(format!("/dev/{text}")),
        _ => Ok(RootDeviceHints { serial_number: text.into(), ..RootDeviceHints::default() }),
    }
}

fn labels(text: &str) -> Result<BTreeMap<String, String>, String> {
    let (mut labels, tight) = (BTreeMap::new(), Vec::from_iter(text.split('=').map(str::trim)).join("="));
    for pair in
        tight.split(|letter: char| letter.is_whitespace() || ",;".contains(letter)).filter(|pair| !pair.is_empty())
    {
        let (key, value) = pair.split_once('=').ok_or("must be pairs of key=value")?;
        check_label(key, value)?;
        if labels.insert(key.into(), value.to_owned()).is_some_and(|earlier| earlier != value) {
            return Err("a key has two values".into());
        }
    }
    Ok(labels)
}
