# shellcheck shell=bash
# The deb installs, serves jobs with no setting of the loader's, upgrades under one, and goes.
shield_system
dpkg=(dpkg --no-triggers --log=/dev/null)
package=$dist/weft_$version-1_amd64.deb
library=/usr/lib/x86_64-linux-gnu/libnccl-net-weft.so

"${dpkg[@]}" --install "$package"
passes_check "$library" /usr/bin/weft
serves_jobs
offers_its_unit
has_extras /usr vendor-completions
spares_a_job "$library" "${dpkg[@]}" --install "$package"
leaves_nccl_alone

"${dpkg[@]}" --remove weft
left_nothing
