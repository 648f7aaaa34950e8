//! Short hashes that tell, after a restart, whether a file, some labels or the reconciler has changed.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::program;

/// Programs whose first file argument is a script, named without a version.
const INTERPRETERS: [&str; 24] = [
    "Rscript", "ash", "awk", "bash", "bun", "dash", "deno", "fish", "gawk", "java", "julia", "ksh", "lua",
    "node", "nodejs", "perl", "php", "pwsh", "pypy", "python", "ruby", "sh", "tclsh", "zsh",
];

/// Of all that `reader` gives.
pub fn of_content(reader: impl io::Read) -> io::Result<String> {
    let (mut reader, mut hasher) = (BufReader::with_capacity(64 * 1024, reader), Sha256::new());
    loop {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            return Ok(shorten(hasher));
        }
        hasher.update(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
}

/// Of a list, in which it matters where each part ends.
pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    shorten(hasher)
}

/// Of the command line and the code that it names, or of the URLs in any order.
pub fn of_reconciler(command: &[OsString], mut urls: Vec<String>) -> String {
    urls.sort();
    let words = Vec::from_iter(command.iter().map(OsString::as_os_str));
    let mut files = BTreeSet::new();
    find_code(&words, &mut files);
    // A program may be executable and not readable.
    let contents = BTreeSet::from_iter(files.iter().flat_map(|file| File::open(file).and_then(of_content)));
    let texts = urls.iter().chain(&contents).map(String::as_bytes);
    of_parts(words.iter().map(|word| word.as_encoded_bytes()).chain(texts))
}

/// Finds the executables among `words`, and the script of an interpreter. Any other file may be data that
/// runs write, which would make each restart look like a new program.
fn find_code(words: &[&OsStr], files: &mut BTreeSet<PathBuf>) {
    let mut awaits_script = false;
    for word in words {
        let (path, text) = (Path::new(word), word.to_string_lossy());
        if awaits_script && path.is_file() {
            files.insert(path.into());
            awaits_script = false;
        } else if let Ok(Some(executable)) = program::find(path) {
            files.insert(executable);
            awaits_script |= is_interpreter(path);
        } else if text.contains(is_separator) || text.contains(char::is_whitespace) {
            // Code for a shell, as after `sh -c`.
            for command in text.split(is_separator) {
                let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']).as_ref());
                find_code(&Vec::from_iter(words), files);
            }
            awaits_script = false;
        } else if text == "-c" || text == "-m" {
            awaits_script = false;
        }
    }
}

fn is_separator(character: char) -> bool {
    ";&|<>()`\n".contains(character)
}

fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    INTERPRETERS.contains(&name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.'))
}

/// Short enough to be stored inline.
fn shorten(hasher: Sha256) -> String {
    hasher.finalize()[..10].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_edit_to_code_makes_another_program_and_an_edit_to_data_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let cases: [(&[&str], &[&str]); 8] = [
            (&["@tool", "@data"], &["tool"]),
            (&["sh", "@script", "@data"], &["script"]),
            (&["env", "A=1", "sh", "-eu", "@script"], &["script"]),
            (&["timeout", "5", "@tool", "@data"], &["tool"]),
            (&["sh", "-c", "cd /; '@tool' >>@data"], &["tool"]),
            (&["sh", "-c", "sh @script @data"], &["script"]),
            (&["sh", "-c", "true", "name", "@data"], &[]),
            (&["tee", "@data"], &[]),
        ];
        let names = ["tool", "script", "data"];
        for name in names {
            fs::write(folder.path().join(name), name).unwrap();
        }
        fs::set_permissions(folder.path().join("tool"), fs::Permissions::from_mode(0o755)).unwrap();
        for (words, code) in cases {
            let inside = format!("{}/", folder.path().display());
            let command = Vec::from_iter(words.iter().map(|word| word.replace('@', &inside).into()));
            for name in names {
                let before = of_reconciler(&command, Vec::new());
                fs::write(folder.path().join(name), format!("{name} {words:?}")).unwrap();
                let differs = of_reconciler(&command, Vec::new()) != before;
                assert_eq!(differs, code.contains(&name), "{name} in {words:?}");
            }
        }
    }

    #[test]
    fn urls_count_in_any_order() {
        let of = |urls: [&str; 2]| of_reconciler(&[], urls.map(String::from).into());
        assert_eq!(of(["http://a/", "http://b/"]), of(["http://b/", "http://a/"]));
        assert_ne!(of(["http://a/", "http://b/"]), of(["http://a/", "http://b/v2"]));
    }
}
