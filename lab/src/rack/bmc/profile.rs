//! The ways in which BMCs are known to differ. `Profile::default()` follows the standard.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tag {
    #[default]
    None,
    Strong,
    /// A PATCH without it is refused.
    Required,
    /// It is given as weak, and taken only as strong.
    Weak,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Settings {
    #[default]
    None,
    /// There is a settings object, which holds no override.
    Elsewhere,
    /// The override can be written only there.
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loading {
    Actions,
    Patch,
    /// It lists the actions, and answers with this status.
    Refused(u16),
    /// Supermicro's older `CfgCD`.
    Mount,
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub id: &'static str,
    pub types: &'static [&'static str],
    pub loading: Loading,
    pub boots: bool,
}

const fn slot(id: &'static str, types: &'static [&'static str], loading: Loading, boots: bool) -> Slot {
    Slot { id, types, loading, boots }
}

const CD: &[&str] = &["CD", "DVD"];
const DELL_SLOTS: [Slot; 2] = [slot("1", CD, Loading::Actions, true), slot("2", CD, Loading::Actions, false)];

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: &'static str,
    pub manufacturer: &'static str,
    /// The manager's `Model` and `FirmwareVersion`.
    pub manager: (&'static str, &'static str),
    pub system_id: &'static str,
    /// It also lists a board that cannot boot, on a page before the server's.
    pub lists_a_board: bool,
    pub lists_nics: bool,
    pub takes_basic: bool,
    pub refuses_identity_encoding: bool,
    pub tag: Tag,
    /// Writes are answered with a task.
    pub has_tasks: bool,
    pub resets: &'static [&'static str],
    pub lists_resets_inline: bool,
    /// The first On after a stop is refused as a conflict.
    pub is_slow_to_restart: bool,
    pub settings: Settings,
    /// The override that boots the virtual CD. With none, only Dell's import does.
    pub cd: Option<&'static str>,
    pub boot_needs: &'static [&'static str],
    pub boot_refuses: &'static [&'static str],
    /// An override without this field is accepted and dropped.
    pub drops_boot_without: Option<&'static str>,
    pub refuses_boot_while_on: bool,
    pub has_media_under_system: bool,
    pub slots: Vec<Slot>,
    pub insert_needs: &'static [&'static str],
    pub insert_refuses: &'static [&'static str],
    pub longest_url: usize,
    pub refuses_queries: bool,
    pub refuses_plain_http: bool,
    /// The first insert after an eject fails.
    pub is_slow_to_eject: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            name: "standard",
            manufacturer: "Lab",
            manager: ("Lab BMC", "1.0"),
            system_id: "1",
            lists_a_board: false,
            lists_nics: true,
            takes_basic: true,
            refuses_identity_encoding: false,
            tag: Tag::None,
            has_tasks: false,
            resets: &["On", "ForceOff", "GracefulShutdown", "ForceRestart", "GracefulRestart"],
            lists_resets_inline: true,
            is_slow_to_restart: false,
            settings: Settings::None,
            cd: Some("Cd"),
            boot_needs: &[],
            boot_refuses: &[],
            drops_boot_without: None,
            refuses_boot_while_on: false,
            has_media_under_system: true,
            slots: vec![slot("Cd", CD, Loading::Actions, true)],
            insert_needs: &[],
            insert_refuses: &[],
            longest_url: usize::MAX,
            refuses_queries: false,
            refuses_plain_http: false,
            is_slow_to_eject: false,
        }
    }
}

impl Profile {
    pub fn named(name: &str) -> Self {
        Self::vendors().into_iter().find(|profile| profile.name == name).unwrap_or_else(|| panic!("no profile {name}"))
    }

    pub fn vendors() -> Vec<Self> {
        let (mode, no_restart) =
            (&["BootSourceOverrideMode"], &["On", "ForceOff", "GracefulShutdown", "PushPowerButton"]);
        let dell = |name, manager| Self {
            name,
            manufacturer: "Dell Inc.",
            manager,
            system_id: "System.Embedded.1",
            slots: DELL_SLOTS.into(),
            is_slow_to_eject: true,
            ..Self::default()
        };
        let older_dell = |name, manager| Self {
            cd: None,
            has_media_under_system: false,
            slots: vec![
                slot("RemovableDisk", &["USBStick"], Loading::Actions, false),
                slot("CD", CD, Loading::Actions, true),
            ],
            ..dell(name, manager)
        };
        let supermicro = |name| Self {
            name,
            manufacturer: "Supermicro",
            cd: Some("UsbCd"),
            tag: Tag::Strong,
            has_media_under_system: false,
            ..Self::default()
        };
        let ami =
            |name, manufacturer| Self { name, manufacturer, system_id: "Self", tag: Tag::Required, ..Self::default() };
        let lenovo_slots =
            ["Remote1", "RDOC1", "EXT1", "EXT2"].map(|id| slot(id, CD, Loading::Patch, id.starts_with("EXT")));
        vec![
            older_dell("idrac8", ("13G Monolithic", "2.83.83.83")),
            dell("idrac9", ("15G Monolithic", "6.00.30.00")),
            Self {
                resets: no_restart,
                longest_url: 90,
                ..older_dell("idrac9-early", ("14G Monolithic", "3.34.34.34"))
            },
            Self {
                settings: Settings::Required,
                tag: Tag::Required,
                is_slow_to_restart: true,
                takes_basic: false,
                ..dell("idrac10", ("17G Monolithic", "1.20.25.00"))
            },
            Self {
                name: "ilo5",
                manufacturer: "HPE",
                tag: Tag::Weak,
                refuses_identity_encoding: true,
                boot_refuses: mode,
                refuses_boot_while_on: true,
                has_media_under_system: false,
                slots: vec![
                    slot("1", &["Floppy", "USBStick"], Loading::Actions, false),
                    slot("2", CD, Loading::Actions, true),
                ],
                ..Self::default()
            },
            Self {
                name: "xcc",
                manufacturer: "Lenovo",
                tag: Tag::Strong,
                settings: Settings::Elsewhere,
                has_tasks: true,
                slots: lenovo_slots.into(),
                ..Self::default()
            },
            ami("sr655", "Lenovo"),
            Self {
                boot_needs: &["BootSourceOverrideEnabled"],
                insert_refuses: &["Inserted", "WriteProtected"],
                refuses_queries: true,
                ..supermicro("x12")
            },
            Self { slots: vec![slot("CfgCD", CD, Loading::Mount, true)], ..supermicro("x10") },
            Self {
                lists_resets_inline: false,
                drops_boot_without: Some(mode[0]),
                has_tasks: true,
                slots: ["VirtualMedia1", "VirtualMedia2", "VirtualMedia3"]
                    .map(|id| slot(id, CD, Loading::Actions, true))
                    .into(),
                ..supermicro("x13")
            },
            Self {
                lists_a_board: true,
                lists_resets_inline: false,
                settings: Settings::Required,
                boot_needs: &["BootSourceOverrideEnabled", "BootSourceOverrideMode"],
                insert_needs: &["UserName", "Password"],
                ..ami("megarac", "NVIDIA")
            },
            Self {
                name: "openbmc",
                system_id: "system",
                refuses_plain_http: true,
                resets: &["ForceOn", "ForceOff", "GracefulShutdown"],
                lists_resets_inline: false,
                has_media_under_system: false,
                slots: vec![
                    slot("Slot_0", CD, Loading::Refused(405), false),
                    slot("Slot_2", CD, Loading::Actions, true),
                ],
                ..Self::default()
            },
            Self {
                name: "ucs",
                manufacturer: "Cisco Systems Inc",
                lists_nics: false,
                slots: vec![
                    slot("0", &["DVD"], Loading::Refused(400), false),
                    slot("3", &["DVD"], Loading::Actions, true),
                ],
                ..Self::default()
            },
            Self {
                name: "nokia",
                manufacturer: "Nokia",
                settings: Settings::Required,
                insert_needs: &["TransferProtocolType", "TransferMethod"],
                ..Self::default()
            },
        ]
    }
}
