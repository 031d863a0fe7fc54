PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint bench

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# On every core, and without the libraries' own tests: pip takes minutes. Some files are not meant to compile.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' $(VENV)/lib || true
	touch $@

demo: install
	$(BIN)/nlichain demo --out out/demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/presets.py
	$(BIN)/python benchmarks/recipe.py small confirm
	$(BIN)/python benchmarks/recipe.py head --sets SICK
	$(BIN)/python benchmarks/recipe.py rate --seeds 1
	$(BIN)/python benchmarks/folds.py holdout sizes shuffled suspects
	$(BIN)/python benchmarks/verdicts.py
	$(BIN)/python benchmarks/step.py --check
	$(BIN)/python benchmarks/step.py
	$(BIN)/python benchmarks/study.py
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/quality.py
