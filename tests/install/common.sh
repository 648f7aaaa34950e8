# shellcheck shell=bash
# Sourced by each installer. Tools go in one folder, which is kept between runs.
set -euo pipefail

TOOLS=${PACELINE_TOOLS:-$HOME/.cache/paceline-tools}
mkdir -p "$TOOLS"

# conda_install FOLDER PACKAGE...: conda-forge's packages in $TOOLS/FOLDER, unless they are there.
conda_install() {
  local folder=$TOOLS/$1
  shift
  [ "$(cat "$folder/.packages" 2>/dev/null)" != "$*" ] || return 0
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "installing $* needs micromamba, mamba or conda on the PATH" >&2
    return 1
  }
  rm -rf "$folder"
  "$conda" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$folder/.packages"
}

# debian_install PROGRAM PACKAGE...: Debian's packages, unless PROGRAM is on the PATH.
debian_install() {
  ! command -v "$1" >/dev/null || return 0
  shift
  local as_root=()
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get -qq update
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends "$@" >&2
}
