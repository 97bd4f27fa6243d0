BIN := .venv/bin
ENVS := .venvs
TESTS := -n auto --maxprocesses 4

.PHONY: install demo test test-lowest test-colab quick lint benchmark

install:
	@sh tools/install.sh

demo: install
	@echo "The first demo downloads two DistilBERT models from Hugging Face: 0.5 GB."
	$(BIN)/robustqa run --profile demo

test: install
	$(BIN)/python -m pytest -q $(TESTS)

# The same tests in environments of their own: with the lowest versions that pyproject.toml allows, and with Colab's.
test-lowest: PYTHON ?= python3.11
test-lowest:
	@mkdir -p "$(ENVS)" && "$(PYTHON)" tools/lowest_versions.py >"$(ENVS)/lowest.txt"
	@PYTHON="$(PYTHON)" sh tools/install.sh "$(ENVS)/lowest" "$(ENVS)/lowest.txt"
	"$(ENVS)/lowest/bin/python" -m pytest -q $(TESTS)

test-colab: PYTHON ?= python3.13
test-colab:
	@PYTHON="$(PYTHON)" sh tools/install.sh "$(ENVS)/colab" tools/colab_versions.txt
	"$(ENVS)/colab/bin/python" -m pytest -q $(TESTS)

# The tests of windows, losses, decoding and scores.
quick: install
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 tests/data tests/results tests/training/test_objectives.py \
		tests/training/test_train.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

benchmark: install
	$(BIN)/python benchmarks/compare.py
