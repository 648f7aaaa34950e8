//! Why a program cannot be started, in words that say what to do.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fs};

pub fn find(program: &Path) -> Result<(), String> {
    let runnable = |path: &Path| match fs::metadata(path) {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => Ok(()),
        Ok(_) => Err("it is not an executable file; try chmod +x".to_owned()),
        Err(error) => Err(error.to_string()),
    };
    let name = program.as_os_str().as_encoded_bytes();
    let on_path =
        |path: OsString| env::split_paths(&path).any(|folder| runnable(&folder.join(program)).is_ok());
    match runnable(program) {
        _ if !name.contains(&b'/') && env::var_os("PATH").is_none_or(on_path) => Ok(()),
        Err(_) if name.contains(&b' ') => Err("no such program; there is no shell, so use: sh -c '…'".into()),
        result if name.contains(&b'/') => result,
        _ if program.exists() => Err(format!("it is not on the PATH; try ./{}", program.display())),
        _ => Err("it is not on the PATH".into()),
    }
}

/// For the errors that lie in the program, and not in the moment.
pub fn advice(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::NotFound => Some("; if it is a script, check its #! line, and for CRLF line ends"),
        ErrorKind::PermissionDenied => Some("; check that this user may execute it"),
        _ if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
            Some("; a script must begin with a line such as #!/bin/sh")
        }
        _ => None,
    }
}
