//! As much of a DHCP packet as booting needs. Other options are stepped over unread, since anyone can send them.

use std::{net::Ipv4Addr, ops::Range};

/// Places in the fixed part.
const TRANSACTION: Range<usize> = 4..8;
const FLAGS_AND_CLIENT: Range<usize> = 10..16;
const NEXT_SERVER: Range<usize> = 20..24;
const RELAY: Range<usize> = 24..28;
const MAC: Range<usize> = 28..34;
const FILE: Range<usize> = 108..236;
const COOKIE: Range<usize> = 236..240;
/// BOOTP's. Strict relays drop anything shorter.
const SMALLEST: usize = 300;

const PAD: u8 = 0;
const VENDOR: u8 = 43;
const SORT: u8 = 53;
const SERVER: u8 = 54;
const CLASS: u8 = 60;
const USER_CLASS: u8 = 77;
const ARCHITECTURE: u8 = 93;
const MACHINE_ID: u8 = 97;
const END: u8 = 255;
/// PXE's option to take the file as it is named, with no menu.
const NO_DISCOVERY: [u8; 4] = [6, 1, 8, END];

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Discover = 1,
    Offer = 2,
    Request = 3,
    Ack = 5,
}

pub struct Request<'a> {
    fixed: &'a [u8],
    options: &'a [u8],
}

impl<'a> Request<'a> {
    /// Only a client's, on Ethernet.
    pub fn read(packet: &'a [u8]) -> Option<Self> {
        let (fixed, options) = packet.split_at_checked(COOKIE.end)?;
        (fixed.starts_with(&[1, 1, 6]) && fixed[COOKIE] == [99, 130, 83, 99]).then_some(Self { fixed, options })
    }

    fn option(&self, wanted: u8) -> Option<&'a [u8]> {
        let mut rest = self.options;
        loop {
            rest = match rest {
                [PAD, rest @ ..] => rest,
                [END, ..] | [] | [_] => return None,
                [code, length, rest @ ..] if *code == wanted => return rest.get(..usize::from(*length)),
                [_, length, rest @ ..] => rest.get(usize::from(*length)..)?,
            };
        }
    }

    pub fn is(&self, sort: Sort) -> bool {
        self.option(SORT) == Some(&[sort as u8])
    }

    pub fn mac(&self) -> String {
        self.fixed[MAC].iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
    }

    pub fn relay(&self) -> Option<Ipv4Addr> {
        Some(Ipv4Addr::from(*self.fixed[RELAY].first_chunk::<4>()?)).filter(|relay| !relay.is_unspecified())
    }

    pub fn is_ipxe(&self) -> bool {
        self.option(USER_CLASS).is_some_and(|class| class.ends_with(b"iPXE"))
    }

    pub fn is_bios(&self) -> bool {
        self.option(ARCHITECTURE).is_none_or(|listed| listed.starts_with(&[0, 0]))
    }

    /// `None` if the client is not of this class.
    pub fn answer(&self, sort: Sort, own: Ipv4Addr, class: &str, file: &str) -> Option<Vec<u8>> {
        self.option(CLASS)?.starts_with(class.as_bytes()).then_some(())?;
        let mut answer = vec![0; COOKIE.end];
        answer[..3].copy_from_slice(&[2, 1, 6]);
        for kept in [TRANSACTION, FLAGS_AND_CLIENT, RELAY, MAC, COOKIE] {
            answer[kept.clone()].copy_from_slice(&self.fixed[kept]);
        }
        answer[NEXT_SERVER].copy_from_slice(&own.octets());
        answer[FILE].get_mut(..file.len())?.copy_from_slice(file.as_bytes());
        for (code, value) in [
            // UEFI's client takes this option for a menu, and asks again on the proxy's port without it.
            (VENDOR, (self.is_bios() || self.is_ipxe()).then_some(&NO_DISCOVERY[..])),
            (SORT, Some(&[sort as u8])),
            (SERVER, Some(&own.octets())),
            (CLASS, Some(class.as_bytes())),
            (MACHINE_ID, self.option(MACHINE_ID)),
        ] {
            answer.extend(value.into_iter().flat_map(|value| [&[code, value.len() as u8], value].concat()));
        }
        answer.push(END);
        answer.resize(answer.len().max(SMALLEST), 0);
        Some(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

    /// From UEFI's client, with a route whose prefix is longer than an address.
    fn discover() -> Vec<u8> {
        let start = [1, 1, 6, 0, 9, 8, 7, 6, 0, 4, 128, 0];
        let options =
            b"\x63\x82\x53\x63\x35\x01\x01\0\x79\x05\xff\0\0\0\0\x5d\x02\0\x07\x3c\x0bPXEClient:A\x61\x02id\xff";
        [&start[..], &[0; 16], &[0x52, 0x54, 0, 1, 2, 0xab], &[0; 202], options].concat()
    }

    #[test]
    fn a_client_gets_its_own_fields_back_with_the_file() {
        let packet = discover();
        let request = Request::read(&packet).unwrap();
        assert!(request.is(Sort::Discover) && !request.is_bios() && !request.is_ipxe());
        assert_eq!((request.mac().as_str(), request.relay()), ("52:54:00:01:02:ab", None));
        assert_eq!(request.answer(Sort::Offer, OWN, "HTTPClient", "f"), None);
        let answer = request.answer(Sort::Offer, OWN, "PXEClient", "f").unwrap();
        assert_eq!(answer[..12], [2, 1, 6, 0, 9, 8, 7, 6, 0, 0, 128, 0]);
        assert_eq!((&answer[20..24], answer[33], &answer[108..110]), (&OWN.octets()[..], 0xab, &b"f\0"[..]));
        assert!(answer[240..].starts_with(b"\x35\x01\x02\x36\x04\xc0\0\x02\x01\x3c\x09PXEClient\x61\x02id\xff\0"));
    }

    #[test]
    fn a_fuzzed_packet_gets_no_answer_or_a_small_one() {
        let answer = |packet: Vec<u8>| Request::read(&packet)?.answer(Sort::Offer, OWN, "PXEClient", "f");
        let answers = Vec::from_iter(corten_lab::fuzz::damaged(discover(), 50_000).filter_map(answer));
        assert!(!answers.is_empty() && answers.iter().all(|answer| (SMALLEST..=576).contains(&answer.len())));
    }
}
