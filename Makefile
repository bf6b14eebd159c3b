# sudo resets PATH, so look where Go is usually installed too.
GO_PLACES := /usr/local/go/bin/go /usr/lib/go/bin/go /snap/bin/go
GO ?= $(or $(shell command -v go),$(firstword $(wildcard $(GO_PLACES))),$(error $(NO_GO)))
NO_GO = go is not on PATH; install it, or under sudo run: sudo env "PATH=$$PATH" make $(MAKECMDGOALS)

# TAGS= builds without DPDK.
TAGS ?= $(shell pkg-config --exists libdpdk 2>/dev/null && [ "$$($(GO) env CGO_ENABLED)" = 1 ] && echo dpdk)
# PGO=off builds without the profile.
PGO ?= $(CURDIR)/packaging/pgo/duet.pgo
FUZZTIME ?= 10s
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod test/*/go.mod))
# test/programs has no tests of its own, and takes long to compile.
TESTED_MODULES := $(filter-out test/programs,$(MODULES))
PROGRAMS := $(addprefix ./,$(addsuffix /...,$(wildcard cmd examples)))

# The build tags that gnet offers for speed, so that it is at its best as a peer.
GNET_TAGS := poll_opt,gc_opt

# Runs a command in each tested module, or in those given, and fails at the end if it failed in any.
each_module = status=0; for module in $(or $(2),$(TESTED_MODULES)); do (cd $$module && $(1)) || status=1; done; exit $$status

# Gives files back to the user behind sudo, or the next build needs sudo too.
disown = [ -z "$$SUDO_UID" ] || chown -R "$$SUDO_UID:$$SUDO_GID" $(1) 2>/dev/null || true

.PHONY: help build dist bench-programs unmodified-programs test race test-programs test-guest lint fuzz bench bench-unmodified bench-costs bench-parts bench-scale bench-paths bench-faults bench-endings bench-soak pgo bench-plots plot demo demo-switch clean

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## build every command and example into bin/, with DPDK if it is installed
	@$(GO) build -pgo '$(PGO)' -tags '$(TAGS)' -o bin/ $(PROGRAMS)
	@$(call disown,bin)

dist: ## make versioned archives for Linux on amd64 and arm64 in dist/
	@GO='$(GO)' packaging/archive dist amd64 arm64

bench-programs: build
	@[ "$$(uname -s)" = Linux ] || { echo 'benchmarks and demos need network namespaces; run them on Linux' >&2; exit 1; }
	@$(GO) build -C bench -pgo '$(PGO)' -tags '$(TAGS)' -o ../bin/bench/ ./cmd/...
	@$(call disown,bin)

# Other people's programs, built by duet go and by go. With an empty build cache this takes a quarter of an hour on two cores.
unmodified-programs: build
	@PATH="$$($(GO) env GOROOT)/bin:$$PATH" test/programs/build bin/duet bin/programs
	@$(GO) build -C bench -trimpath -o ../bin/programs/libos/ ./cmd/server
	@$(GO) build -C bench -trimpath -o ../bin/programs/plain/ ./cmd/exchange
	@cd bench && PATH="$$($(GO) env GOROOT)/bin:$$PATH" ../bin/duet go build -trimpath -o ../bin/programs/duet/ ./cmd/exchange
	@$(call disown,bin)

test: ## run the tests of every module; those that need root skip without it
	@$(call each_module,$(GO) test -tags '$(TAGS)' -timeout 15m $(ARGS) ./...)

race: ## run the tests under the race detector
	@$(call each_module,$(GO) test -race -tags '$(TAGS)' -timeout 15m $(ARGS) ./...)

test-programs: unmodified-programs ## test duet go at length: Caddy, nats-server, etcd, four libraries and Go's own tests (root)
	@$(E2E) -run TestUnmodified $(ARGS) -programs '$(CURDIR)/bin/programs'
	@$(GO) test -C bench -tags '$(TAGS)' -count=1 -run TestProgramCases ./internal/suite -bin '$(CURDIR)/bin'
	@$(GO) test -count=1 -timeout 2h -v ./test/duetgo -all-modes -stdlib

test-guest: ## run the tests that need a QEMU guest: PCI devices, virtual functions, and Linux as the other side (root)
	@$(GO) test -tags dpdk,guest -p 1 -count=1 -timeout 90m -v ./test/guest ./nvme/internal/interop ./nvme/internal/pci/emulated

lint: ## check formatting, and run go vet and golangci-lint
	@command -v golangci-lint >/dev/null || { echo 'golangci-lint is not on PATH; install it from https://golangci-lint.run' >&2; exit 1; }
	@! "$$($(GO) env GOROOT)/bin/gofmt" -l . | sed 's/^/needs gofmt: /' | grep .
	@$(call each_module,$(GO) vet -tags '$(TAGS)' ./... && golangci-lint run --allow-parallel-runners,$(MODULES))

fuzz: ## run each fuzz target for FUZZTIME (10s)
	@$(call each_module,$(fuzz_module))

# go test fuzzes one target of one package at a time. It lists a package's targets, then "ok PACKAGE".
# The rest still run after a failure, since Go now and then reports the end of FUZZTIME as "context deadline exceeded".
fuzz_module = listing=$$($(GO) test -tags '$(TAGS)' -list '^Fuzz' ./...) || { echo "$$listing"; exit 1; }; \
	echo "$$listing" | awk '/^Fuzz/ { names[n++] = $$1 } /^ok/ { while (n) print $$2, names[--n] }' | \
	{ failed=; while read -r package name; do \
		echo "$$name in $$package"; \
		$(GO) test -tags '$(TAGS)' -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s $$package || failed="$$failed $$name"; \
	done; [ -z "$$failed" ] || { echo "failed:$$failed" >&2; exit 1; }; }

# Without ARGS, every part runs, one after another. With ARGS, the slow builds of the group programs are left to bench-unmodified.
bench: bench-programs $(if $(ARGS),,unmodified-programs) ## measure all of docs/measurements.md (root); with ARGS, only cases against peers: see ARGS=--list and ARGS=--help
	@$(GO) build -C bench -pgo '$(PGO)' -tags $(GNET_TAGS) -o ../bin/bench/server-tuned ./cmd/server
	@$(GO) build -pgo '$(PGO)' -tags '$(TAGS),nofetchcache' -o bin/bench/nofetchcache/ ./cmd/duet ./examples/nginxlike
	@$(call disown,bin)
	@bin/bench/bench $(or $(ARGS),--json bin/bench/results.json)
	@$(if $(ARGS),,$(MAKE) -k -j1 bench-costs bench-parts bench-scale bench-paths bench-faults bench-endings bench-soak)

bench-unmodified: bench-programs unmodified-programs ## programs built by duet go against the same built by go (root)
	@bin/bench/bench --cases programs $(ARGS)

bench-costs: bench-programs ## where a request's time goes (root, perf)
	@bench/costs ring-gnet ring && bench/costs ring-fasthttp ring && bench/costs gnet xdp && bench/costs gnet tap && bench/costs http xdp

bench-parts: ## checksums, the fetch cache, NVMe commands and lookups
	@$(GO) test -p 1 -run '^$$' -bench 'Checksum$$|OneRange|Ranges|SubmitAndComplete|Lookup' ./nic/wire ./fetchcache ./nvme/internal/pci ./ext4/internal/volume

bench-scale: ## two cores, a million connections and a million SYNs (4 GiB)
	@$(GO) test -run '^$$' -bench TwoCores -benchtime 15x ./libos/internal/engine
	@$(GO) test -v -run 'Idle|SYNsThatNever' -bench AmongMany -benchtime 1x ./tcpip -million
	@$(GO) test -v -count=1 -run IdleNetConns ./libos -idle-conns 500000

E2E = $(GO) test -tags '$(TAGS)' -count=1 -v -timeout 1h ./test/e2e

bench-paths: ## goodput against Linux with loss and delay (root)
	@$(E2E) -run '^$$' -bench Path -benchtime 1x -path-time 12s

bench-faults: ## crashes, upgrades, switches and backups under load (root)
	@$(E2E) -parallel 1 -run 'TestShared(Forwarder|Upgrades|Replacement|KeeperIsKilled)|TestSwitchingUnderLoad|TestDirectLinkFollowsTheLoad' \
		-forwarder-kills 1000 -forwarder-stops 5 -keeper-kills 5 -upgrades 100 -replacements 100 -switches 150
	@$(GO) test -count=1 -v ./ext4/snapshot -run UnderLoad -backups 100 -max-pause 100ms

bench-endings: ## how soon idle peers hear that a program has ended, on each link (root)
	@$(E2E) -parallel 1 -run 'TestEndingsOn(Local|DirectLinks)$$|TestSharedEndings$$' -endings 100 -prompt-endings

bench-soak: ## memory, goroutines and descriptors over 30 minutes (root)
	@$(E2E) -run TestSoak -soak 30m

pgo: ## record the profile that guides the compiler (root)
	@packaging/pgo/record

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
