PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The shell reads these from its environment, so any file name stays one word.
export RIG RECORDINGS MODELS TARGET FORCE
# The install compiles nothing, so without a cache each command would compile SciPy afresh.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.PHONY: help export hil test test-slow lint bench clean

help:
	@echo "make export   train, then write and verify a bundle for each preset, under build/"
	@echo "              RIG=my.toml builds your own; MODELS=\"lstm elm\" or none picks its networks"
	@echo "              RECORDINGS=\"a.csv b.csv\" trains them on your recordings"
	@echo "              FORCE=1 also replaces files under build/ that you changed"
	@echo "make hil      check build/dipole and build/tank against the simulator; TARGET=runtime, c or cortex-m4"
	@echo "make test     run the tests; make test-slow runs the few long ones"
	@echo "make lint     run ruff and mypy"
	@echo "make bench    time the solvers against the paper's recipe on SciPy"
	@echo "make clean    remove the preset bundles and their models"
	@echo "Each sets up .venv first, with PYTHON=$(PYTHON)."

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Neuromast needs Python 3.11 or later; set PYTHON=" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --editable ".[host,mavlink,dev]"
	@touch $@

export: $(READY)
	@$(BIN)/python -m neuromast_export.make build --rig "$$RIG" --models "$$MODELS" --recordings "$$RECORDINGS"

hil: export
ifdef RIG
	@name=$$(basename "$$RIG"); $(BIN)/neuromast hil "build/$${name%.*}" --target "$${TARGET:-runtime}" $${FORCE:+--force}
else
	$(BIN)/neuromast hil build/dipole --target "$${TARGET:-runtime}" $${FORCE:+--force}
	$(BIN)/neuromast hil build/tank --target "$${TARGET:-runtime}" $${FORCE:+--force}
endif

# With a worker on each core, more BLAS threads only spin.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python benchmarks/solvers.py

clean:
	rm -rf $(foreach name,dipole tank pressure auv cruise,build/$(name) build/$(name)-hil build/trained/$(name)-*)
