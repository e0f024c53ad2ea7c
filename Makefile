GO ?= go
export GO
export CGO_ENABLED := 1

.PHONY: build run test test-slow test-install test-site lint gpu install uninstall dist clean help

build: ## Build the plugin libraries and the weft command into build/
	@scripts/install-packages build
	@scripts/build

run: ## Install what is missing, build, and benchmark weft's TCP and libfabric's on loopback, verified
	@scripts/install-packages run
	@scripts/build
	FI_PROVIDER=tcp build/weft bench --quick --backends tcp,ofi

test: ## Install what is missing, and run the quick tests; needs no privilege
	@scripts/install-packages test
	@scripts/test quick

test-slow: ## Run the other tests: race detector, network namespaces, two libfabric releases, Soft-RoCE guest
	@scripts/install-packages test-slow
	@scripts/build
	@scripts/test slow

test-install: ## As root: make dist, then install, use, upgrade and remove weft in every way
	@scripts/install-packages test-install
	$(GO) test -count=1 -tags root ./internal/monitor
	@test/install/run $(ARGS)

test-site: ## As root: run weft under systemd, Prometheus, Kubernetes, Slurm and mpirun, in namespaces
	@scripts/install-packages test-site
	$(GO) test -vet=off -count=1 -parallel 4 ./test/site $(ARGS)

lint: ## Run go vet and golangci-lint; PACKAGES=./endpoint/... narrows them
	@scripts/install-packages build
	$(GO) vet -tags slow,torch,root $(or $(PACKAGES),./...)
	scripts/golangci-lint run --build-tags slow,torch,root $(or $(PACKAGES),./...)

gpu: ## Check and time weft under real NCCL on one GPU; ARGS=--help lists the options
	@scripts/install-packages gpu
	@scripts/build
	test/gpu/run $(ARGS)

# PREFIX and DESTDIR reach the scripts in the environment, where spaces and quotes need no care.
# Under sudo, Go is seldom on the PATH, and a build would leave root's files in the checkout.
install: $(if $(SUDO_USER),,build) ## Install under PREFIX (/usr/local), staged in DESTDIR if that is set
	@packaging/install

uninstall: ## Remove what make install put there; give it the same PREFIX and DESTDIR
	@packaging/uninstall

dist: ## Build a tarball, a deb and an rpm for x86-64 and aarch64 into dist/; needs micromamba
	@scripts/install-packages dist
	@packaging/dist

clean: ## Remove what was built
	rm -rf build dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile
