# shellcheck shell=bash
# The compilers for binaries that load on old systems. Sourced from the repository's root.

# That of RHEL 8.
oldest_glibc=2.28

declare -A go_arch=([x86_64]=amd64 [aarch64]=arm64)

# sysroot ARCH prints the folder that holds the oldest glibc, fetching it on first use.
sysroot() {
  local prefix
  prefix=$(scripts/conda-package "sysroot_linux-${1/x86_64/64}" "$oldest_glibc") || return
  echo "$prefix/$1-conda-linux-gnu/sysroot"
}

# portable_cc ARCH sets the array cc to a compiler that builds against that glibc.
portable_cc() {
  local root compiler=$1-linux-gnu-gcc
  [[ $1 != "$(uname -m)" ]] || compiler=gcc
  if ! command -v "$compiler" >/dev/null; then
    echo "weft: building for $1 needs $compiler, which is not on the PATH" >&2
    return 1
  fi
  root=$(sysroot "$1") || return
  # Debian's gcc looks in its own folders first, whatever --sysroot says. The headers of
  # libfabric and libibverbs are the host's, and suit every architecture.
  cc=("$compiler" "--sysroot=$root" "-B$root/usr/lib64" "-L$root/usr/lib64" "-L$root/lib64"
    -isystem "$root/usr/include" -idirafter /usr/include)
}
