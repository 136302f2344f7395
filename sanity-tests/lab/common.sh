# shellcheck shell=bash
# Variables and functions that the test scripts share: the paths of the checkout and the tools, and helpers to report
# errors and to wait.

LAB=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=${LAB%/*/*}
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/downward-csi-lab
# shellcheck disable=SC2034 # used by the scripts that source this one
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
[[ :$PATH == *":$CACHE/bin:"* ]] || export PATH=$CACHE/bin:$CACHE/k8s/bin:$CACHE/deb/usr/bin:$CACHE/deb/usr/sbin:$PATH

say() { echo "==> $*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# at_least VERSION MINIMUM: true if VERSION is MINIMUM or later. Both are dotted versions, such as 1.37 or 6.5.
at_least() { printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

# need COMMAND HOW: exits if the command is missing. HOW tells the user how to get it.
need() { have "$1" || die "$1 is missing: $2"; }

need_root() { ((EUID == 0)) || die "$1 needs root: run it again with sudo -E env \"PATH=\$PATH\" in front"; }

# await SECONDS WHAT COMMAND...: repeats the command until it succeeds. SLOWDOWN multiplies the time allowed.
await() {
  local limit=$(($1 * ${SLOWDOWN:-1})) what=$2 start=$SECONDS output
  shift 2
  until output=$("$@" 2>&1); do
    ((SECONDS - start < limit)) || die "gave up on $what after $limit s${output:+: $output}"
    sleep 0.2
  done
}
