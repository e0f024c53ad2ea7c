# shellcheck shell=bash
# What install and uninstall share: where PREFIX and DESTDIR point, and the record kept there.

die() {
  echo "weft: $*" >&2
  exit 1
}

# Not every shell expands the ~ in make PREFIX=~/x.
prefix=${PREFIX-/usr/local} destdir=${DESTDIR:-}
prefix=${prefix/#\~\//$HOME/} destdir=${destdir/#\~\//$HOME/}
[[ $prefix == /* ]] || die "PREFIX must be an absolute path, not '$prefix'"
prefix=$(realpath -ms -- "$prefix")
root=$(realpath -ms -- "$destdir$prefix")

# The files that were installed and, ending in /, the folders that had to be made for them.
record=share/weft/installed

need_write_access() {
  local folder=$1
  while [[ ! -e $folder ]]; do folder=$(dirname "$folder"); done
  [[ -d $folder ]] || die "$folder is not a folder"
  [[ -w $folder ]] || die "cannot write to $folder. Use sudo, or a PREFIX of your own such as ~/.local"
}

# remove takes entries of the record on its input. A folder that others have come to use stays.
remove() {
  local entry
  LC_ALL=C sort -r | while IFS= read -r entry; do
    if [[ $entry != */ ]]; then
      rm -f -- "$root/$entry"
    elif [[ -d $root/$entry && ! -L $root/${entry%/} ]]; then
      rmdir --ignore-fail-on-non-empty -- "$root/${entry#./}"
    fi
  done
}

# refresh_loader fails unless the loader looks in the prefix by itself.
refresh_loader() {
  local PATH=$PATH:/usr/sbin:/sbin folder
  while IFS= read -r folder; do
    if [[ $folder -ef $root/lib ]]; then
      ((EUID == 0)) && ldconfig -X
      return
    fi
  done < <(ldconfig -vNX 2>/dev/null | sed -n 's|^\(/[^:]*\):.*|\1|p')
  return 1
}
