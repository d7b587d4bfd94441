//! Edits the configuration of GRUB and of isolinux, so that the installer starts by itself, with our arguments.

/// It would fail on a medium that has been changed.
const MEDIUM_CHECK: &str = " rd.live.check";

pub struct Additions<'a> {
    pub arguments: &'a str,
    /// The path of a further initramfs.
    pub initrd: Option<&'a str>,
}

pub struct Edited {
    pub text: String,
    pub has_kernel: bool,
}

pub fn edit(name: &str, text: &str, additions: &Additions) -> Edited {
    let text = text.replace(MEDIUM_CHECK, "");
    if name == "grub.cfg" || text.contains("menuentry") { grub(&text, additions) } else { isolinux(&text, additions) }
}

fn keyword(line: &str) -> String {
    line.split_whitespace().next().unwrap_or_default().to_lowercase()
}

/// What follows `---` is for the installed system.
fn with_words(line: &str, words: &str) -> String {
    let end = line.trim_end().trim_end_matches('\\').trim_end().len();
    let at = format!("{} ", &line[..end]).find(" --- ").or(format!("{} ", &line[..end]).find(" -- ")).unwrap_or(end);
    format!("{} {words}{}", &line[..at], &line[at..])
}

fn grub(text: &str, additions: &Additions) -> Edited {
    let (mut edited, mut title, mut first) = (String::new(), None, None);
    for line in text.lines() {
        edited += &match (keyword(line).trim_start_matches('$'), additions.initrd) {
            ("linux" | "linuxefi" | "linux16", _) => {
                first = first.or(Some(title));
                with_words(line, &additions.arguments.replace(';', "\\;"))
            }
            ("initrd" | "initrdefi" | "initrd16", Some(initrd)) => with_words(line, initrd),
            ("menuentry", _) => {
                title = line
                    .find(['\'', '"'])
                    .and_then(|start| line.get(start..start + 2 + line[start + 1..].find(&line[start..=start])?));
                line.into()
            }
            _ => line.into(),
        };
        edited.push('\n');
    }
    // The default may be the local disk, and the menu may wait for ever.
    edited.extend(first.flatten().map(|title| format!("set default={title}\nset timeout=1\n")));
    Edited { text: edited, has_kernel: first.is_some() }
}

fn isolinux(text: &str, additions: &Additions) -> Edited {
    let value = |line: &str| line.split_whitespace().nth(1).unwrap_or_default().to_owned();
    let (mut label, mut is_module, mut first, mut local) = (String::new(), false, None, Vec::new());
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines() {
        match keyword(line).as_str() {
            "label" => (label, is_module) = (value(line), false),
            // Its `append` names a folder.
            "config" => is_module = true,
            "localboot" => local.push(label.clone()),
            "kernel" | "linux" | "com32" => is_module = value(line).ends_with(".c32"),
            _ => {}
        }
        lines.push(match (keyword(line).as_str(), additions.initrd) {
            ("append", _) if !is_module => {
                first = first.or(Some(label.clone()));
                let own = line.split_whitespace().find(|word| word.starts_with("initrd=")).zip(additions.initrd);
                let line = own.map_or(line.into(), |(own, more)| line.replacen(own, &format!("{own},{more}"), 1));
                with_words(&line, additions.arguments)
            }
            ("initrd", Some(initrd)) => format!("{},{initrd}", line.trim_end()),
            ("timeout", _) => "timeout 10".into(),
            // Debian's leads to its speech synthesis.
            ("ontimeout", _) => continue,
            _ => line.into(),
        });
    }
    for line in lines.iter_mut().filter(|line| keyword(line) == "default" && local.contains(&value(line))) {
        first.iter().for_each(|first| *line = format!("default {first}"));
    }
    Edited { text: lines.join("\n") + "\n", has_kernel: first.is_some() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDITIONS: Additions = Additions { arguments: "a=1;b", initrd: Some("/more") };

    #[test]
    fn grub_starts_its_first_kernel_with_our_arguments() {
        let stock = "menuentry \"Disk\" {\n exit\n}\nmenuentry --hotkey=g 'It\"s on' {\n\t$linux /k rd.live.check --- quiet\r\n initrdefi /i\n}";
        let expected = "menuentry \"Disk\" {\n exit\n}\nmenuentry --hotkey=g 'It\"s on' {\n\t$linux /k a=1\\;b --- quiet\n initrdefi /i /more\n}\n\
                        set default='It\"s on'\nset timeout=1\n";
        assert_eq!(edit("any.cfg", stock, &ADDITIONS).text, expected);
        assert!(!edit("grub.cfg", "chainloader /uki.efi", &ADDITIONS).has_kernel);
    }

    #[test]
    fn isolinux_does_too() {
        let chained = "label on\nconfig /other.cfg\nappend /folder\n";
        assert_eq!(edit("isolinux.cfg", chained, &ADDITIONS).text, chained);
        let stock = "default disk\ntimeout 0\nontimeout speak\nlabel disk\n localboot 0x80\nlabel menu\n kernel menu.c32\n append other.cfg\n\
                     label go\n kernel /k\n APPEND initrd=/i quiet ---\nlabel two\n linux /k\n initrd /j\n append x";
        let expected = "default go\ntimeout 10\nlabel disk\n localboot 0x80\nlabel menu\n kernel menu.c32\n append other.cfg\n\
                        label go\n kernel /k\n APPEND initrd=/i,/more quiet a=1;b ---\nlabel two\n linux /k\n initrd /j,/more\n append x a=1;b\n";
        assert_eq!(edit("isolinux.cfg", stock, &ADDITIONS).text, expected);
    }
}
