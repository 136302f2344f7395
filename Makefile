PROFILE ?= release
TARGET := $(or $(CARGO_TARGET_DIR),target)
TOOLS := sanity-tests/tools

.PHONY: image

# Only the last link needs the static C library, so the dependencies are shared with ordinary builds.
image:
	@$(TOOLS) rust
	cargo rustc --locked -p downward-csi --bin downward-csi --profile $(PROFILE) -- -C target-feature=+crt-static
	@deploy/image/build $(TARGET)/image/downward-csi.tar $(TARGET)/$(PROFILE:dev=debug)/downward-csi
