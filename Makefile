# With PYTHON set, that environment is used as it is and nothing is installed.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
SETUP := .venv/installed
endif
export PYTHONPATH := $(CURDIR)/src:$(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
MAKEFLAGS += --no-print-directory

WORKERS ?= 2
CONDA ?= micromamba
# What a chapter that studies a compiled library runs on: auto, real or reconstruction.
LIBRARY ?= auto
EXECUTE = $(PYTHON) -m tools.execute --library $(LIBRARY) $(if $(JOBS),--jobs $(JOBS))
DCNV4 := dcnv4==1.0.0.post2

.PHONY: all setup upstream execute record chapter html site-test check lint test test-oldest quick clean
.PHONY: bench bench-scaling bench-training bench-detectors bench-repeatable bench-plain bench-sweep

# A chapter that fails gives status 1. The site is still built, and the last lines say so.
all: $(SETUP)
	@$(EXECUTE) || [ $$? -eq 1 ]
	@$(MAKE) html
	@$(PYTHON) -m tools.runs

setup: $(SETUP)

.venv/installed: requirements.txt pyproject.toml
	python3 -c 'import sys; sys.version_info >= (3, 11) or exit("Python 3.11 or later is needed")'
	python3 -m venv .venv
	.venv/bin/python -m pip install -r requirements.txt -e .
	touch $@

# The libraries that chapters and benchmarks compare with. DCNv4 compiles against the installed torch.
upstream: $(SETUP)
	$(PYTHON) -m pip install ninja wheel setuptools scipy expecttest
	$(PYTHON) -m pip install --no-cache-dir --no-build-isolation $(DCNV4)

execute: $(SETUP)
	@$(EXECUTE)

execute-%: $(SETUP)
	@$(EXECUTE) $*

record: $(SETUP)
	@$(PYTHON) -m tools.record --store

record-%: $(SETUP)
	@$(PYTHON) -m tools.record --store $*

# The name travels in the environment, so that neither make nor the shell reads it as code.
unexport NAME
chapter: export CHAPTER_NAME := $(if $(filter command line,$(origin NAME)),$(value NAME))
chapter: $(SETUP)
	@$(PYTHON) -m tools.new_chapter

html: $(SETUP)
	$(PYTHON) -c 'from jupyter_book.cli.main import main; main()' build . --all --warningiserror --keep-going --quiet
	@echo "Open _build/html/index.html"

site-test: html
	$(PYTHON) -m pytest tests/site --confcutdir tests/site -n $(WORKERS) --dist loadgroup -q

check: $(SETUP)
	$(PYTHON) -m tools.record
	$(PYTHON) -m pytest chapters --nbval --nbval-current-env --nbval-sanitize-with chapters/sanitize.cfg -n $(WORKERS) --dist loadfile -q

lint: $(SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command as main; main()' --no-cache --no-logo

# Workers share the cores, so a thread of PyTorch's that has no work must not spin on one.
test test-oldest quick check site-test: export OMP_WAIT_POLICY ?= passive
# Nor should each tensor on the CPU get its memory from the operating system anew.
test test-oldest quick: export MALLOC_MMAP_THRESHOLD_ ?= 33554432
test test-oldest quick: export MALLOC_TRIM_THRESHOLD_ ?= 1073741824

test: lint
	$(PYTHON) -m pytest -n $(WORKERS) --dist loadgroup -q
	$(MAKE) check

.oldest/installed: tests/oldest.txt
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/.oldest --channel conda-forge --file $<
	touch $@

# The package's tests, without the book's, on the oldest Python and torch that it supports.
test-oldest: .oldest/installed
	.oldest/bin/python -m pytest -n $(WORKERS) --dist loadgroup -q $(addprefix --ignore=tests/test_,benchmarks.py book.py chapters.py)

quick: $(SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m pytest -n $(WORKERS) --dist loadgroup -q -m 'not slow'

bench: $(SETUP)
	$(PYTHON) -m benchmarks $(CASES)

bench-scaling bench-training bench-detectors bench-repeatable bench-plain: bench-%: $(SETUP)
	$(PYTHON) -m benchmarks.$*

bench-sweep: $(SETUP)
	$(PYTHON) -m benchmarks.repeatable.sweep

clean:
	rm -rf _build
