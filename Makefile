# The service needs the version in .python-version. Everything else also runs on LATEST_VERSION.
VERSION := $(shell cat .python-version)
LATEST_VERSION := 3.15
BIN := .venv/bin

.PHONY: demo test test-base lint bench invalid

# $(call create_venv,VERSION) creates the target, unless that version of Python already made it.
is_version = $(1)/bin/python -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$(2)')" 2>/dev/null
create_venv = $(call is_version,$@,$(1)) && $@/bin/python -m pip --version >/dev/null 2>&1 \
	|| { python=$$(sh tools/find-python $(1) $(PYTHON)) && "$$python" -m venv --clear $@; }
# An environment from another version, or from an install that failed halfway, would look up to date.
check_venv = $(shell test -e $(1)/installed && $(call is_version,$(1),$(2)) || echo invalid)
INSTALL = rm -f $@/installed && $@/bin/python -m pip install --quiet $(PIP_FLAGS)

.venv: pyproject.toml $(call check_venv,.venv,$(VERSION))
	@$(call create_venv,$(VERSION))
	$(INSTALL) --editable ".[dev]"
	@touch $@/installed $@

.venv-base: pyproject.toml $(call check_venv,.venv-base,$(LATEST_VERSION))
	@$(call create_venv,$(LATEST_VERSION))
	$(INSTALL) --editable . --group base-tests
	@touch $@/installed $@

.venv-peers: pyproject.toml $(call check_venv,.venv-peers,$(VERSION))
	@$(call create_venv,$(VERSION))
	$(INSTALL) --group peers
	@touch $@/installed $@

demo: .venv
	$(BIN)/python examples/demo.py

test: .venv
	$(BIN)/python -m pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(PYTEST_FLAGS)

# The tests of explain/ that need no model and no browser, on the latest Python with no extra.
test-base: .venv-base
	.venv-base/bin/python -m pytest tests/explain --ignore tests/explain/views --ignore-glob '*/test_sdk_objects.py' \
		--ignore tests/explain/cli/test_commands.py

lint: .venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv
	$(BIN)/python -m benchmarks.engine
