PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES = $(shell find csrc tests tools -name '*.[ch]')
WARNINGS := -Wall -Wextra -Werror

.PHONY: build demo test lint format bench clean

build: $(VENV)/built

demo: build
	$(BIN)/pylog demo

test: build $(VENV)/dev
	$(BIN)/pytest

bench: build $(VENV)/dev
	$(BIN)/pytest benchmarks --benchmark-quiet --timeout=0

lint: build $(VENV)/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	for file in $(filter csrc/%.c,$(C_FILES)); do \
		$(CC) -std=c11 -D_GNU_SOURCE -O2 $(WARNINGS) -c $$file -o /dev/null \
			-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
			|| exit 1; \
	done

format: $(VENV)/dev
	$(BIN)/ruff check --fix --exit-zero --quiet
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(C_FILES)

clean:
	rm -rf $(VENV) build dist *.egg-info pylog/_native/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml setup.py $(filter csrc/%,$(C_FILES)) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev: pyproject.toml | $(VENV)/built
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
