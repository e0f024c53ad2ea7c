# shellcheck shell=bash
# The aarch64 binaries pass weft check under qemu-user, on the oldest glibc too.
tar -C "$scratch" -xzf "$dist/weft-$version-linux-aarch64.tar.gz"
root=$scratch/weft-$version-linux-aarch64

# The packages hold the same binaries.
prints arm64 dpkg-deb --field "$dist/weft_$version-1_arm64.deb" Architecture
dpkg-deb --extract "$dist/weft_$version-1_arm64.deb" "$scratch/deb"
cmp "$root/bin/weft" "$scratch/deb/usr/bin/weft"
cmp "$root/lib/libnccl-net-weft.so" "$scratch/deb/usr/lib/aarch64-linux-gnu/libnccl-net-weft.so"
digest=$(sha256sum <"$root/lib/libnccl-net-weft.so")
prints "aarch64 /usr/lib64/libnccl-net-weft.so ${digest%% *}" rpm --dbpath "$scratch/database" --query \
  --queryformat '[%{=ARCH} %{FILENAMES} %{FILEDIGESTS}\n]' --package "$dist/weft-$version-1.aarch64.rpm"

# Debian's libfabric for arm64 and all that it needs, unpacked and never installed.
mkdir -p "$scratch"/apt/{lists,archives}/partial
touch "$scratch/apt/status"
apt_get=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root -o Acquire::Retries=3
  -o Dir::Cache="$scratch/apt" -o Dir::State::Lists="$scratch/apt/lists" -o Dir::State::status="$scratch/apt/status")
"${apt_get[@]}" update || echo "apt-get update failed; trying the lists that came"
"${apt_get[@]}" install -y --download-only --no-install-recommends libfabric1
for package in "$scratch"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$scratch/debian"; done
[[ -e $scratch/debian/lib ]] || ln -s usr/lib "$scratch/debian/lib"

# weft check starts copies of itself, so the kernel must hand them to QEMU. Since Linux 6.7, a user
# namespace can ask for that without changing the machine. The rule matches ELF's machine field.
emulated=(unshare --map-root-user --mount sh -c
  'mount -t binfmt_misc rules /proc/sys/fs/binfmt_misc && printf %s "$0" >/proc/sys/fs/binfmt_misc/register && exec "$@"'
  ":aarch64:M:18:\\xb7\\x00::$(command -v qemu-aarch64):")
"${emulated[@]}" true || fail "cannot mount binfmt_misc in a user namespace; that takes Linux 6.7 or later"

QEMU_LD_PREFIX=$scratch/debian passes_check "$root/lib/libnccl-net-weft.so" "${emulated[@]}" "$root/bin/weft"

# No libfabric is at hand for that glibc, and TCP needs none.
glibc=$(sysroot aarch64)
QEMU_LD_PREFIX=$glibc passes_cases "$root/lib/libnccl-net-weft.so" "${emulated[@]}" "$root/bin/weft"
QEMU_LD_PREFIX=$glibc NCCL_WEFT_BACKEND=ofi refuses "libfabric.so.1: cannot open" "${emulated[@]}" "$root/bin/weft" check --stretch 10 --run '^table$'
