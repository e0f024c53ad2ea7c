# shellcheck shell=bash
# A clone of the last commit installs in /usr/local and in any other place, and uninstalls.
shield_system
git -c safe.directory='*' clone --quiet "file://$checkout" "$scratch/clone"
# In the checkout's place it hides the original, and Go's cache, which goes by path, serves it.
mount --bind "$scratch/clone" "$checkout"
cd "$checkout"
library=/usr/local/lib/libnccl-net-weft.so

# Under sudo nothing is built, which also saves time below.
sudo_make=(env SUDO_USER=nobody make)
refuses "Run 'make build' first" "${sudo_make[@]}" install

GO_LDFLAGS=-w make install
passes_check "$library" weft
serves_jobs
offers_its_unit
has_extras /usr/local site-functions
spares_a_job "$library" "${sudo_make[@]}" install
leaves_nccl_alone
make uninstall
left_nothing
none "the loader's cache still has" /etc/ld.so.cache -exec grep -qF "$library" {} \; -print

# Other people's files and folders stay, and a file that a new release drops goes.
place=(DESTDIR="$scratch/a stage" PREFIX="/opt/it's weft")
root="$scratch/a stage/opt/it's weft"
mkdir -p "$root"/{bin,lib}
echo another plugin >"$root/lib/libnccl-net.so"
before=$(find "$root" -printf '%P %y %i\n' | sort)
touch docs/dropped.md
"${sudo_make[@]}" install "${place[@]}"
[[ -f $root/share/doc/weft/docs/dropped.md ]]
rm docs/dropped.md
"${sudo_make[@]}" install "${place[@]}"
[[ ! -e $root/share/doc/weft/docs/dropped.md ]]
prints "weft $version (commit $commit)" "$root/bin/weft" version
make uninstall "${place[@]}"
diff <(echo "$before") <(find "$root" -printf '%P %y %i\n' | sort)

prints "LD_LIBRARY_PATH=$scratch/own/lib" "${sudo_make[@]}" install PREFIX="$scratch/own"
make uninstall PREFIX="$scratch/own"
[[ ! -e $scratch/own ]]

refuses "has put nothing in $root" make uninstall "${place[@]}"
refuses "must be an absolute path" "${sudo_make[@]}" install PREFIX=here
