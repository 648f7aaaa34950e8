//! Why a program cannot be started, in words that say what to do.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// As much of a file as Linux looks at to tell how to run it.
const HEAD_BYTES: u64 = 256;

/// Finds the usual mistakes without starting it.
pub fn check(program: &Path) -> Result<(), String> {
    find(program)?.map_or(Ok(()), |file| check_interpreter(&file))
}

/// None if there is no PATH, so that the system's default applies.
pub fn find(program: &Path) -> Result<Option<PathBuf>, String> {
    let runnable = |path: PathBuf| match fs::metadata(&path) {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => Ok(path),
        Ok(_) => Err("it is not an executable file; try chmod +x".to_owned()),
        Err(error) => Err(error.to_string()),
    };
    let name = program.as_os_str().as_encoded_bytes();
    if !name.contains(&b'/') {
        let Some(folders) = env::var_os("PATH") else { return Ok(None) };
        let found = env::split_paths(&folders).find_map(|folder| runnable(folder.join(program)).ok());
        if found.is_some() {
            return Ok(found);
        }
    }
    match runnable(program.into()) {
        Err(_) if name.contains(&b' ') => Err("no such program; there is no shell, so use: sh -c '…'".into()),
        result if name.contains(&b'/') => result.map(Some),
        _ if program.exists() => Err(format!("it is not on the PATH; try ./{}", program.display())),
        _ => Err("it is not on the PATH".into()),
    }
}

fn check_interpreter(file: &Path) -> Result<(), String> {
    let mut head = Vec::new();
    // A program may be executable and not readable.
    if File::open(file).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_err() {
        return Ok(());
    }
    let Some(line) = head.strip_prefix(b"#!") else {
        let is_binary = head.contains(&0);
        return if is_binary {
            Ok(())
        } else {
            Err("a script must begin with a line such as #!/bin/sh".into())
        };
    };
    let line = String::from_utf8_lossy(line);
    match line.trim_start_matches([' ', '\t']).split([' ', '\t', '\n']).next().unwrap_or_default() {
        interpreter if Path::new(interpreter).is_file() => Ok(()),
        interpreter if interpreter.ends_with('\r') => Err("it has CRLF line ends; save it with LF".into()),
        interpreter => Err(format!("its #! line names {interpreter:?}, and there is no such file")),
    }
}

/// For the errors that lie in the program, and not in the moment.
pub fn advice(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::NotFound => Some("check that its interpreter or loader is installed"),
        ErrorKind::PermissionDenied => Some("check that this user may execute it"),
        _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
            Some("check that it was built for this machine")
        }
        _ => None,
    }
}
