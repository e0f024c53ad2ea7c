# shellcheck shell=bash
# A user with no rights unpacks the tarball, moves it, and runs it on the oldest glibc.
(cd "$dist" && sha256sum --check SHA256SUMS)
name=weft-$version-linux-x86_64
user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
install -d -o 65534 "$scratch/home"
root="$scratch/home/moved here"
"${user[@]}" tar -C "$scratch/home" -xz <"$dist/$name.tar.gz"
"${user[@]}" mv "$scratch/home/$name" "$root"
has_extras "$root" site-functions

# Debian's libfabric needs a newer glibc, and conda-forge's does not. The user cannot reach either where it lies.
glibc=$(sysroot x86_64)
libfabric=$(scripts/conda-package libfabric 2.6)
mount --bind -o X-mount.mkdir "$glibc/lib64" "$scratch/glibc"
mount --bind -o X-mount.mkdir "$libfabric/lib" "$scratch/libfabric"

# weft check starts copies of itself, so the old loader has to stand in for the system's. That
# leaves the system's own programs unable to start, except through a copy of theirs.
loader=$(realpath /lib64/ld-linux-x86-64.so.2)
cp "$loader" "$scratch/system-loader"
on_old_glibc=(unshare --mount sh -c 'mount --bind "$0" "$1" && shift && exec "$@"' "$scratch/glibc/ld-$oldest_glibc.so" "$loader"
  "$scratch/system-loader" "$(command -v setpriv)" "${user[@]:1}"
  "$scratch/system-loader" "$(command -v env)" LD_LIBRARY_PATH="$scratch/glibc:$scratch/libfabric:$root/lib")

prints "libc.so.6 => $scratch/glibc/" "${on_old_glibc[@]}" LD_TRACE_LOADED_OBJECTS=1 "$root/bin/weft"
passes_check "$root/lib/libnccl-net-weft.so" "${on_old_glibc[@]}" "$root/bin/weft"
"${on_old_glibc[@]}" HOST_PLUGIN=libnccl-net-weft.so "$job"
