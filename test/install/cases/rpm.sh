# shellcheck shell=bash
# The rpm installs, upgrades under a job, and goes. Its database here is empty, so dependencies are only read.
shield_system
rpm=(rpm --dbpath "$scratch/database")
package=$dist/weft-$version-1.x86_64.rpm
library=/usr/lib64/libnccl-net-weft.so

prints "glibc >= $oldest_glibc" "${rpm[@]}" --query --requires --package "$package"
"${rpm[@]}" --nodeps --install "$package"
"${rpm[@]}" --nodeps --verify weft
passes_check "$library" /usr/bin/weft
HOST_PLUGIN=/usr/lib64/librccl-net-weft.so "$job"
offers_its_unit
has_extras /usr site-functions
spares_a_job "$library" "${rpm[@]}" --nodeps --upgrade --force "$package"
leaves_nccl_alone

"${rpm[@]}" --erase weft
left_nothing
