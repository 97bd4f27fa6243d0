BIN := .venv/bin

.PHONY: install demo test lint benchmark

install:
	@sh tools/install.sh

demo: install
	@echo "The first demo downloads two DistilBERT models from Hugging Face: 0.5 GB."
	$(BIN)/robustqa run --profile demo

test: install
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

benchmark: install
	$(BIN)/python benchmarks/compare.py
