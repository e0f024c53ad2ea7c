// Addresses of the profile's length, and the vectors that hold them.
#include "layer.h"

#include <arpa/inet.h>
#include <stdio.h>

// An address is this, then filler.
struct __attribute__((packed)) name {
	in_addr_t host;
	in_port_t port;
};

enum { FILLER = 0x5a };

static struct sockaddr_in decode(const void *posed) {
	struct name name;
	memcpy(&name, posed, sizeof name);
	for (size_t i = sizeof name; i < profile->address_size; i++)
		DEMAND(((const uint8_t *)posed)[i] == FILLER, "an address was cut or changed at byte %zu", i);
	return (struct sockaddr_in){AF_INET, name.port, {name.host}};
}

static struct sockaddr_in real_name(struct endpoint *endpoint) {
	struct sockaddr_in address;
	size_t length = sizeof address;
	DEMAND(fi_getname(&endpoint->real->fid, &address, &length) == 0, "the real endpoint has no IPv4 address");
	return address;
}

int get_name(fid_t fid, void *posed, size_t *length) {
	struct endpoint *endpoint = (struct endpoint *)fid;
	DEMAND(endpoint->enabled, "fi_getname before fi_enable");
	size_t room = *length;
	if ((*length = profile->address_size) > room) return -FI_ETOOSMALL;
	struct sockaddr_in address = real_name(endpoint);
	memset(posed, FILLER, profile->address_size);
	memcpy(posed, &(struct name){address.sin_addr.s_addr, address.sin_port}, sizeof(struct name));
	return 0;
}

bool is_own_address(struct endpoint *endpoint, fi_addr_t peer) {
	struct sockaddr_in own = real_name(endpoint), theirs;
	size_t length = sizeof theirs;
	return fi_av_lookup(endpoint->vector->real, peer, &theirs, &length) == 0 && own.sin_port == theirs.sin_port &&
	       own.sin_addr.s_addr == theirs.sin_addr.s_addr;
}

static int insert(struct fid_av *av, const void *posed, size_t count, fi_addr_t *peer, uint64_t flags, void *context) {
	LOCKED;
	struct vector *vector = (struct vector *)av;
	struct sockaddr_in address = decode(posed);
	int result = fi_av_insert(vector->real, &address, 1, peer, flags, context);
	DEMAND(result != 1 || *peer == vector->count++, "an address was inserted twice");
	return result;
}

static int remove_peer(struct fid_av *av, fi_addr_t *peers, size_t count, uint64_t flags) {
	breach("an address was removed, which breaks its other users");
}

static const char *spell(struct fid_av *av, const void *posed, char *text, size_t *length) {
	struct sockaddr_in address = decode(posed);
	char host[INET_ADDRSTRLEN];
	*length = 1 + snprintf(text, *length, "%s://%s:%d", profile->name, inet_ntop(AF_INET, &address.sin_addr, host, sizeof host),
			       ntohs(address.sin_port));
	return text;
}

static int close_vector(struct fid *fid) {
	LOCKED;
	struct vector *vector = (struct vector *)fid;
	int result = fi_close(&vector->real->fid);
	vector->domain->children--;
	free(vector);
	return result;
}

int open_vector(struct fid_domain *posed, struct fi_av_attr *attr, struct fid_av **opened, void *context) {
	static struct fi_ops base = {sizeof base, .close = close_vector};
	static struct fi_ops_av calls = {sizeof calls, .insert = insert, .remove = remove_peer, .straddr = spell};
	LOCKED;
	struct domain *domain = (struct domain *)posed;
	DEMAND(attr->type == FI_AV_TABLE, "an address vector that is no table");
	renew_domain(domain);
	struct fid_av *real;
	int result = fi_av_open(domain->real, attr, &real, NULL);
	if (result) return result;
	struct vector *vector = malloc(sizeof *vector);
	*vector = (struct vector){{{FI_CLASS_AV, context, &base}, &calls}, real, domain};
	domain->children++;
	*opened = &vector->posed;
	return 0;
}
