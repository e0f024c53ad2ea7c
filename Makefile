GO ?= go
export GO
export CGO_ENABLED := 1

.PHONY: build run test lint gpu clean help

build: ## Build the plugin libraries and the weft command into build/
	@scripts/install-packages build
	@scripts/build

run: ## Install what is missing, build, and run a short verified benchmark on loopback
	@scripts/install-packages run
	@scripts/build
	build/weft bench --quick

test: ## Install what is missing, and run every test on both libfabric versions
	@scripts/install-packages test
	@scripts/build
	@scripts/test

lint: ## Run go vet and golangci-lint; PACKAGES=./endpoint/... narrows them
	@scripts/install-packages build
	$(GO) vet $(or $(PACKAGES),./...)
	scripts/golangci-lint run $(or $(PACKAGES),./...)

gpu: ## Check and time weft under real NCCL on one GPU; ARGS=--help lists the options
	@scripts/install-packages gpu
	@scripts/build
	test/gpu/run $(ARGS)

clean: ## Remove what was built
	rm -rf build dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile
