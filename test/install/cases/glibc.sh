# shellcheck shell=bash
# The check that guards dist/ refuses what an old system could not load.
cd "$scratch"
check=("$checkout/packaging/check-glibc" "$oldest_glibc")

echo 'int gettid(void); int main(void) { return gettid(); }' | gcc -x c -o too-new -
refuses "too-new needs glibc 2.3" "${check[@]}" "$job" too-new

echo 'int puts(const char *); int f(void) { return puts(""); }' | gcc -x c -shared -o linked.so - -Wl,--no-as-needed -lfabric
refuses "linked.so needs libfabric.so.1" "${check[@]}" linked.so

"${check[@]}" "$job"
