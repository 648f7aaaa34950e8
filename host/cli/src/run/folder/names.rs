//! The names under a folder that are not the user's files.

use std::ffi::OsStr;

/// Whether a file or folder of this name, and all in it, is no key.
pub fn is_ignored(name: &OsStr) -> bool {
    let text = name.to_string_lossy();
    matches!(&*text, ".git" | ".hg" | ".svn" | ".jj") || holds_revisions(name) || is_editors(&text)
}

/// Whether this is where the kubelet or git-sync keeps the revisions that its symlinks lead to.
pub fn holds_revisions(name: &OsStr) -> bool {
    let text = name.to_string_lossy();
    let is_kubelets = |rest: &str| {
        matches!(rest, "data" | "data_tmp") || rest.starts_with(|first: char| first.is_ascii_digit())
    };
    text == ".worktrees" || text.strip_prefix("..").is_some_and(is_kubelets)
}

/// Swap, lock, backup and draft files of Vim, nano, Emacs, Kate, gedit, JetBrains and LibreOffice.
fn is_editors(name: &str) -> bool {
    let is_swap = matches!(name.as_bytes(), [b'.', .., b'.', b's', b'w', b'a'..=b'p' | b'x']);
    is_swap
        || name.len() > 1 && name.starts_with('#') && name.ends_with('#')
        || [".#", ".goutputstream-", ".~lock."].iter().any(|start| name.starts_with(start))
        || ["~", ".kate-swp", "___jb_tmp___", "___jb_old___"].iter().any(|end| name.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_tools_are_ignored() {
        for name in [".git", "..data", "..2026_01_01_00_00_00.1", ".a.conf.swp", ".a.swx", "a~", "#a#", ".#a"]
        {
            assert!(is_ignored(name.as_ref()), "{name}");
        }
        for name in [".gitignore", ".github", "a.git", ".env", "..notes", "movie.swf", "#1", "a~b", "4913"] {
            assert!(!is_ignored(name.as_ref()), "{name}");
        }
    }
}
