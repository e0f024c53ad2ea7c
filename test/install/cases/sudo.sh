# shellcheck shell=bash
# A target says what it will install before it calls sudo, and a plain build never calls it.
cd "$scratch"
mkdir bin
install -m 755 "$checkout/scripts/install-packages" bin
printf '#!/bin/sh\necho "called sudo $*"\n' >bin/sudo
# This machine lacks only libfabric's headers, as far as the script can tell.
printf '#!/bin/sh\ncase "$*" in *libfabric-dev) exit 1 ;; *) echo installed ;; esac\n' >bin/dpkg-query
printf '#!/bin/sh\nprintf "Inst %%s (1.17 Debian)\\n" libfabric1 libfabric-dev\n' >bin/apt-get
chmod 755 bin/*
user=(setpriv --reuid=65534 --regid=65534 --clear-groups env PATH="$scratch/bin:/usr/bin:/bin")

for target in run test test-slow test-install test-site gpu dist; do
  output=$("${user[@]}" install-packages "$target")
  [[ $output == *"called sudo"*" install "*" libfabric-dev" ]] || fail "$target installed nothing: $output"
  prints "not installed: libfabric-dev
weft: with them, apt will install or upgrade: libfabric1
weft: now running 'sudo apt-get update'" echo "${output%%called sudo*}"
done
[[ $("${user[@]}" install-packages build 2>&1) != *"called sudo"* ]] || fail "a build called sudo"
