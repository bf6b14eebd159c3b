# sudo resets PATH, so look where Go is usually installed too.
GO_PLACES := /usr/local/go/bin/go /usr/lib/go/bin/go /snap/bin/go
GO ?= $(or $(shell command -v go),$(firstword $(wildcard $(GO_PLACES))),$(error $(NO_GO)))
NO_GO = go is not on PATH; install it, or under sudo run: sudo env "PATH=$$PATH" make $(MAKECMDGOALS)

# TAGS= builds without DPDK.
TAGS ?= $(shell pkg-config --exists libdpdk 2>/dev/null && [ "$$($(GO) env CGO_ENABLED)" = 1 ] && echo dpdk)
FUZZTIME ?= 10s
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod test/*/go.mod))
PROGRAMS := $(addprefix ./,$(addsuffix /...,$(wildcard cmd examples)))

# The build tags that gnet offers for speed, so that it is at its best as a peer.
GNET_TAGS := poll_opt,gc_opt

# Runs a command in each module, and fails at the end if it failed in any.
each_module = status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status

# Gives files back to the user behind sudo, or the next build needs sudo too.
disown = [ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" $(1) 2>/dev/null || true

.PHONY: help build dist bench-programs test race test-guest lint fuzz bench bench-plots plot demo demo-switch clean

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## build every command and example into bin/, with DPDK if it is installed
	@$(GO) build -tags '$(TAGS)' -o bin/ $(PROGRAMS)
	@$(call disown,bin)

dist: ## make versioned archives for Linux on amd64 and arm64 in dist/
	@GO='$(GO)' packaging/archive dist amd64 arm64

bench-programs: build
	@[ "$$(uname -s)" = Linux ] || { echo 'benchmarks and demos need network namespaces; run them on Linux' >&2; exit 1; }
	@$(GO) build -C bench -tags '$(TAGS)' -o ../bin/bench/ ./cmd/...
	@$(call disown,bin)

test: ## run the tests of every module; those that need root skip without it
	@$(call each_module,$(GO) test -tags '$(TAGS)' -timeout 15m $(ARGS) ./...)

race: ## run the tests under the race detector
	@$(call each_module,$(GO) test -race -tags '$(TAGS)' -timeout 15m $(ARGS) ./...)

test-guest: ## run the tests that need a QEMU guest: PCI devices, and Linux as the other side
	@$(GO) test -tags dpdk,guest -p 1 -count=1 -timeout 30m -v ./test/guest ./nvme/internal/interop ./nvme/internal/pci/emulated

lint: ## check formatting, and run go vet and golangci-lint
	@command -v golangci-lint >/dev/null || { echo 'golangci-lint is not on PATH; install it from https://golangci-lint.run' >&2; exit 1; }
	@! "$$($(GO) env GOROOT)/bin/gofmt" -l . | sed 's/^/needs gofmt: /' | grep .
	@$(call each_module,$(GO) vet -tags '$(TAGS)' ./... && golangci-lint run --allow-parallel-runners)

fuzz: ## run each fuzz target for FUZZTIME (10s)
	@$(call each_module,$(fuzz_module))

# go test fuzzes one target of one package at a time. It lists a package's targets, then "ok PACKAGE".
fuzz_module = listing=$$($(GO) test -tags '$(TAGS)' -list '^Fuzz' ./...) || { echo "$$listing"; exit 1; }; \
	echo "$$listing" | awk '/^Fuzz/ { names[n++] = $$1 } /^ok/ { while (n) print $$2, names[--n] }' | \
	while read -r package name; do \
		echo "$$name in $$package"; \
		$(GO) test -tags '$(TAGS)' -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s $$package || exit 1; \
	done

bench: bench-programs ## compare Duet with its peers (root); ARGS=--list gives the groups of cases and their times, ARGS=--help the options
	@$(GO) build -C bench -tags $(GNET_TAGS) -o ../bin/bench/server-tuned ./cmd/server
	@$(GO) build -tags '$(TAGS),nofetchcache' -o bin/bench/nofetchcache/ ./cmd/duet ./examples/nginxlike
	@$(call disown,bin)
	@bin/bench/bench $(ARGS)

bench-plots: bench-programs ## run the group servers (root), or read RESULTS=FILE.json, and draw its plots in docs/
	@bin/bench/bench --plots docs $(if $(RESULTS),--replot '$(RESULTS)',--cases servers) $(ARGS)
	@$(call disown,docs/files.svg docs/pingpong.svg docs/keyvalue.svg)

plot: bench-programs ## draw throughput across switches, a crash and an upgrade in docs/timeline.svg (root)
	@bin/bench/timeline --phase 1s --svg docs/timeline.svg $(ARGS)
	@$(call disown,docs/timeline.svg)

demo: bench-programs ## run wrk against Duet and against the kernel, in 15 s (root)
	@bin/bench/bench --cases gnet --contestants xdp,kernel --rounds 6 --duration 1s --verbose

demo-switch: bench-programs ## watch a loaded server switch links and outlive netd's forwarder, in 15 s (root)
	@bin/bench/timeline $(ARGS)

clean: ## remove what was built
	rm -rf bin dist
