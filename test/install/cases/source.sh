# shellcheck shell=bash
# A source tree knows its commit and whether it has changed, with or without a .git.
says() { [[ $("${@:2}") == "$1" ]] || fail "wanted '$1' of ${*:2}, and got '$("${@:2}")'"; }
git=(git -c safe.directory='*')
"${git[@]}" clone --quiet "file://$checkout" "$scratch/clone"

# These lie inside another repository, which has nothing to say about them.
cd "$scratch"
git init --quiet
git -c user.name=someone -c user.email=someone@example.com commit --quiet --allow-empty --message other
"${git[@]}" -C clone archive --prefix=archive/ HEAD | tar -x
cp -r clone copy
rm -rf copy/.git
says "" copy/scripts/commit

for tree in clone archive; do
  mkdir "$tree/build"
  touch "$tree/build/weft"
  says "$commit" "$tree/scripts/commit"
  touch "$tree/cmd/weft/new.go"
  says "$commit, modified" "$tree/scripts/commit"
  rm "$tree/cmd/weft/new.go"
  echo >>"$tree/go.mod"
  says "$commit, modified" "$tree/scripts/commit"
done

mkdir no-git
ln -s "$(command -v bash)" "$(command -v dirname)" no-git
says "$commit, not checked for changes" env PATH="$scratch/no-git" archive/scripts/commit
