BIN := .venv/bin

.PHONY: install demo test quick lint benchmark

install:
	@sh tools/install.sh

demo: install
	@echo "The first demo downloads two DistilBERT models from Hugging Face: 0.5 GB."
	$(BIN)/robustqa run --profile demo

test: install
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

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
