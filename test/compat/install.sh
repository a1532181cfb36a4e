#!/usr/bin/env bash
# Installs what the compatibility suite needs, and prints where each part is.
# Debian packages are installed only when a program is missing; all else goes to the user's cache.
# It does nothing, quickly, when all is there.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/oncelog-compat

install_packages() {
  local missing=() need sudo=''
  for need in chromium:chromium kcat:kcat javac:default-jdk-headless mvn:maven node:nodejs npm:npm python3:python3; do
    command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
  done
  python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

build_python() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --no-deps -r "$here/python/requirements.txt"
}

build_node() {
  cp "$here/node/package.json" "$1"
  (cd "$1" && npm install --silent --no-audit --no-fund --no-package-lock --ignore-scripts)
}

build_java() {
  local jars
  jars=$("$here/../kafka/kafka" classpath)
  javac -proc:none -XDignore.symbol.file -cp "$jars" -d "$1" "$here"/java/*.java
  echo "$1:$jars" >"$1/classpath"
}

# part NAME INPUT... builds a part once for each content of its inputs.
part() {
  local name=$1 dir
  shift
  dir=$cache/$name-$(cat "$@" "$here/install.sh" | cksum | cut -d' ' -f1)
  if [[ ! -e $dir/complete ]]; then
    rm -rf "$dir" && mkdir -p "$dir"
    "build_$name" "$dir"
    touch "$dir/complete"
  fi
  parts+=("$name=$dir")
}

parts=()
mkdir -p "$cache"
{
  flock 9
  install_packages
  part python "$here/python/requirements.txt"
  part node "$here/node/package.json"
  part java "$here"/java/*.java "$here/../kafka/pom.xml"
} >&2 9>"$cache/lock"
printf '%s\n' "${parts[@]}"
