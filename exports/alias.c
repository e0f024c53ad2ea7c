// When its last communicator goes, NCCL 2.28 or 2.29 forgets which plugin it was
// told to load, and for the next one asks the loader for libnccl-net.so. The
// loader looks first among what is loaded. So weft loads, from memory, an empty
// library of that name which depends on weft, and dlsym finds the tables there.
//
// Giving weft itself that SONAME would make ldconfig file it under the wrong
// name, for every process on the host.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abi.h"

enum { MEMFD_CLOSE_ON_EXEC = 1 };

struct alias {
	Elf64_Ehdr header;
	Elf64_Phdr segments[3];
	Elf64_Dyn dynamic[8];
	Elf64_Sym no_symbol;
	Elf64_Word empty_hash[4];
	struct strings {
		char empty, name[32], needed[PATH_MAX];
	} strings;
};

#define AT(field) offsetof(struct alias, field)

static void describe(struct alias *a, const Dl_info *weft, const char *name) {
	*a = (struct alias){
		.header = *(const Elf64_Ehdr *)weft->dli_fbase,
		.segments = {
			{.p_type = PT_LOAD, .p_flags = PF_R | PF_W, .p_filesz = sizeof *a, .p_memsz = sizeof *a, .p_align = sysconf(_SC_PAGESIZE)},
			{.p_type = PT_DYNAMIC, .p_flags = PF_R | PF_W, .p_offset = AT(dynamic), .p_vaddr = AT(dynamic),
			 .p_filesz = sizeof a->dynamic, .p_memsz = sizeof a->dynamic, .p_align = 8},
			// Without this the loader would make the host's stacks executable.
			{.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W},
		},
		.dynamic = {
			{DT_SONAME, {offsetof(struct strings, name)}}, {DT_NEEDED, {offsetof(struct strings, needed)}},
			{DT_STRTAB, {AT(strings)}}, {DT_STRSZ, {sizeof a->strings}},
			{DT_SYMTAB, {AT(no_symbol)}}, {DT_SYMENT, {sizeof a->no_symbol}}, {DT_HASH, {AT(empty_hash)}},
		},
		.empty_hash = {1, 1},
	};
	a->header.e_entry = a->header.e_shoff = a->header.e_shnum = a->header.e_shstrndx = 0;
	a->header.e_phoff = AT(segments);
	a->header.e_phnum = sizeof a->segments / sizeof *a->segments;
	snprintf(a->strings.name, sizeof a->strings.name, "%s", name);
	snprintf(a->strings.needed, sizeof a->strings.needed, "%s", weft->dli_fname);
}

// The descriptor stays open: the loader would take another file at the same path for this one.
static int load(const struct alias *a) {
	int fd = syscall(SYS_memfd_create, a->strings.name, MEMFD_CLOSE_ON_EXEC);
	if (fd < 0) return 0;
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	if (write(fd, a, sizeof *a) == sizeof *a && dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) return 1;
	close(fd);
	return 0;
}

static void load_alias(void) {
	static struct alias alias;
	Dl_info weft;
	if (dladdr(&alias, &weft)) {
		describe(&alias, &weft, strstr(weft.dli_fname, "librccl-net") ? "librccl-net.so" : "libnccl-net.so");
		if (load(&alias)) return;
	}
	weft_log(1, "cannot make sure that NCCL finds weft again after its last communicator is destroyed. Set NCCL_NET_PLUGIN_REF_COUNT=1");
}

void weft_load_alias(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, load_alias);
}
