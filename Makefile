# docs/testing.md describes each target. Every one installs the tools that it needs.

PROFILE ?= release
TARGET := $(or $(CARGO_TARGET_DIR),target)
TOOLS := sanity-tests/lab/tools
SCRIPTS = $(shell grep -rlE '^#(!/usr/bin/env | shellcheck shell=)bash' .ci deploy fuzz sanity-tests --exclude-dir=target)
# Each profile has an archive of its own, so that testing never replaces the release image.
ARCHIVE := $(TARGET)/image/downward-csi$(if $(filter release,$(PROFILE)),,-$(PROFILE)).tar
# The tests and the demo use an unoptimised build, which is quicker to make and checks more.
DEV_IMAGE := $(MAKE) --no-print-directory image PROFILE=dev
TEST_TOOLS := rust csi-sanity prometheus proxy postgresql nginx strace

.NOTPARALLEL:
.PHONY: help demo test lint unit mounts e2e compat soak bench qemu image install.yaml root

help:
	@echo 'make demo          show the main job on a throwaway cluster; KUBERNETES=1.37 adds adoption (root)'
	@echo 'make test          lint, unit, mounts, e2e and demo (root)'
	@echo 'make lint          rustfmt, clippy, shellcheck, the chart and its alert rules'
	@echo 'make unit          the tests that need no root'
	@echo 'make mounts        the mount tests and the model test (root)'
	@echo 'make e2e           csi-sanity and the end-to-end tests; FILTER=word picks some (root)'
	@echo 'make compat        older Kubernetes, crun and the upgrade; PARTS=upgrade picks one (root)'
	@echo 'make soak          the long runs (root)'
	@echo 'make bench         the benchmark; PARTS=churn runs half an hour of churn instead (root)'
	@echo "make qemu          the mount tests and the demo on Debian's kernel with cgroup v2 (root)"
	@echo 'make image         write $(TARGET)/image/downward-csi.tar; PROFILE=dev is quicker, and writes downward-csi-dev.tar'
	@echo 'make install.yaml  render deploy/install.yaml from the chart'

demo: root
	@$(DEV_IMAGE)
	@sanity-tests/lab/demo

test: root lint unit mounts e2e demo

lint:
	@$(TOOLS) lint prometheus
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck --external-sources $(SCRIPTS)
	$(TOOLS) run helm lint --quiet --strict --kube-version 1.34.0 deploy/chart
	$(TOOLS) run helm lint --quiet --strict --kube-version 1.36.0 --set nodeIdentity=true deploy/chart
	$(TOOLS) run promtool test rules sanity-tests/alerts.yaml
	@$(TOOLS) run deploy/render | diff -u deploy/install.yaml - || \
		{ echo 'deploy/install.yaml is out of date: run make install.yaml' >&2; exit 1; }

unit:
	@$(TOOLS) rust python
	sanity-tests/lab/run unit

mounts: root
	@$(TOOLS) rust strace
	sanity-tests/lab/run mounts

e2e compat soak: root
	@$(TOOLS) $(TEST_TOOLS)
	@$(DEV_IMAGE)
	sanity-tests/lab/run $@ $(FILTER)

bench: root
	@$(MAKE) --no-print-directory image PROFILE=release
	cargo build --locked --release --workspace --bin bench
	$(TARGET)/release/bench $(PARTS)

qemu: root
	@$(TOOLS) rust strace qemu
	@$(DEV_IMAGE)
	sanity-tests/lab/run qemu

# Only the last link needs the static C library, so the dependencies are shared with ordinary builds.
image:
	@$(TOOLS) rust
	cargo rustc --locked -p downward-csi --bin downward-csi --profile $(PROFILE) -- -C target-feature=+crt-static
	@deploy/image/build $(ARCHIVE) $(TARGET)/$(PROFILE:dev=debug)/downward-csi

install.yaml:
	@$(TOOLS) lint
	manifests=$$($(TOOLS) run deploy/render) && printf '%s\n' "$$manifests" >deploy/install.yaml

# Said before the build, rather than after it.
root:
	@[ "$$(id -u)" = 0 ] || { echo 'This needs root: sudo -E env "PATH=$$PATH" make $(MAKECMDGOALS)' >&2; exit 1; }
