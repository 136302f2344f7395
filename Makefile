# docs/design/testing.md describes each target. Every target installs the tools that it needs.

PROFILE ?= release
TARGET := $(or $(CARGO_TARGET_DIR),target)
TOOLS := sanity-tests/lab/tools
SCRIPTS = $(shell grep -rlE '^#(!/usr/bin/env | shellcheck shell=)bash' .ci deploy fuzz sanity-tests --exclude-dir=target)
# Each profile has an archive of its own, so that testing never replaces the release image.
ARCHIVE := $(TARGET)/image/downward-csi$(if $(filter release,$(PROFILE)),,-$(PROFILE)).tar
# The tests and the demo use the dev profile, which is quicker to build and has debug assertions.
DEV_IMAGE := $(MAKE) --no-print-directory image PROFILE=dev
TEST_TOOLS := rust csi-sanity prometheus proxy postgresql nginx redis strace
# Only the last link needs the static C library, so the dependencies are shared with ordinary builds.
BUILD = cargo rustc --locked -p downward-csi --bin downward-csi --profile $(1) $(2) -- -C target-feature=+crt-static
ARM := aarch64-unknown-linux-gnu
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER ?= aarch64-linux-gnu-gcc
RENDER := $(TOOLS) run deploy/render
NODE_IDENTITY := --kube-version 1.36.0 --set nodeIdentity=true
ROLLOUTS := $(NODE_IDENTITY) --set rollouts.enabled=true

.NOTPARALLEL:
.PHONY: help demo test lint audit unit mounts e2e conformance tutorial compat soak bench qemu image dist dist-test install.yaml root

help:
	@echo 'make demo          show a volume on a throwaway cluster; KUBERNETES=1.37 adds adoption, holders and rollouts (root)'
	@echo 'make test          lint, unit, mounts, e2e, demo and tutorial (root)'
	@echo 'make lint          rustfmt, clippy, cargo deny, shellcheck, the workflows, the links in the manual, the chart and its alert rules'
	@echo 'make audit         check the dependencies against the RustSec advisories, which it downloads'
	@echo 'make unit          the tests that need no root'
	@echo 'make mounts        the mount tests and the model test (root)'
	@echo 'make e2e           csi-sanity and the end-to-end tests; FILTER=word picks some (root)'
	@echo "make conformance   Kubernetes' own tests of volumes, with the slow ones that make e2e leaves out (root)"
	@echo 'make tutorial      the commands of docs/guides/tutorial.md, on a throwaway cluster (root)'
	@echo 'make compat        older Kubernetes, crun, the upgrade and GitOps; PARTS=upgrade picks one (root)'
	@echo 'make soak          the long runs; PARTS=rollouts picks one (root)'
	@echo 'make bench         the benchmark; PARTS=churn runs half an hour of churn instead (root)'
	@echo 'make qemu          a node with systemd and cgroup v2, in a VM, through a reboot (root)'
	@echo 'make image         write $(TARGET)/image/downward-csi.tar; PROFILE=dev is quicker, and writes downward-csi-dev.tar'
	@echo 'make dist          write the files of a release to $(TARGET)/dist; IMAGE= and URL= say where they will be published'
	@echo 'make dist-test     make dist, and test its files, `cargo install`, the README and the build for macOS (root)'
	@echo 'make install.yaml  render the plain manifests in deploy from the chart'

demo: root
	@$(DEV_IMAGE)
	@sanity-tests/lab/demo

test: root lint unit mounts e2e demo tutorial

lint:
	@$(TOOLS) lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test '*' -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) --no-default-features -- -D warnings
	$(TOOLS) run cargo deny --locked check --hide-inclusion-graph licenses sources bans
	$(TOOLS) run actionlint .github/workflows/*.yaml
	shellcheck --external-sources $(SCRIPTS)
	sanity-tests/lab/links
	$(TOOLS) run helm lint --quiet --strict --kube-version 1.34.0 deploy/chart
	$(TOOLS) run helm lint --quiet --strict $(ROLLOUTS) deploy/chart
	$(TOOLS) run promtool test rules sanity-tests/alerts.yaml
	@{ $(RENDER) | diff -u deploy/install.yaml - && $(RENDER) $(NODE_IDENTITY) | diff -u deploy/install-node-identity.yaml - && \
		$(RENDER) $(ROLLOUTS) | diff -u deploy/install-rollouts.yaml -; } || \
		{ echo 'the plain manifests are out of date: run make install.yaml' >&2; exit 1; }

audit:
	@$(TOOLS) audit
	$(TOOLS) run cargo deny --locked check advisories

unit:
	cargo test --locked --workspace

mounts: root
	@$(TOOLS) rust strace
	sanity-tests/lab/run mounts

e2e conformance compat soak: root
	@$(TOOLS) $(TEST_TOOLS) $(if $(filter e2e conformance,$@),conformance)
	@$(DEV_IMAGE)
	sanity-tests/lab/run $@ $(FILTER)

tutorial: root
	@$(TOOLS) helm
	@$(DEV_IMAGE)
	@IMAGE= $(TOOLS) run deploy/dist $(TARGET)/dist-dev linux-amd64=$(TARGET)/debug/downward-csi
	@sanity-tests/lab/tutorial $(TARGET)/dist-dev

bench: root
	@$(MAKE) --no-print-directory image PROFILE=release
	cargo build --locked --release --workspace --bin bench
	$(TARGET)/release/bench $(PARTS)

qemu: root
	@$(TOOLS) rust strace qemu
	@$(MAKE) --no-print-directory image PROFILE=release
	sanity-tests/lab/run qemu

image:
	@$(TOOLS) rust
	$(call BUILD,$(PROFILE))
	@deploy/image/build $(ARCHIVE) $(TARGET)/$(PROFILE:dev=debug)/downward-csi

# On x86-64 Linux. MORE adds binaries that were built elsewhere, such as darwin-arm64=PATH.
dist:
	@$(TOOLS) rust helm arm
	$(call BUILD,release)
	$(call BUILD,release,--target $(ARM))
	@$(TOOLS) run deploy/dist $(TARGET)/dist \
		linux-amd64=$(TARGET)/release/downward-csi linux-arm64=$(TARGET)/$(ARM)/release/downward-csi $(MORE)

dist-test: root dist
	@$(TOOLS) dist-test
	sanity-tests/lab/dist-test $(TARGET)/dist

install.yaml:
	@$(TOOLS) helm
	manifests=$$($(RENDER)) && printf '%s\n' "$$manifests" >deploy/install.yaml
	manifests=$$($(RENDER) $(NODE_IDENTITY)) && printf '%s\n' "$$manifests" >deploy/install-node-identity.yaml
	manifests=$$($(RENDER) $(ROLLOUTS)) && printf '%s\n' "$$manifests" >deploy/install-rollouts.yaml

# Targets that need root depend on this one, so that they fail before the build and not after it.
root:
	@[ "$$(id -u)" = 0 ] || { echo 'This needs root: sudo -E env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }
