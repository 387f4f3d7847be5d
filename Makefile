PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

# uv compiles no bytecode, so Python must cache it on the first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-sparse lint docs

demo: .venv/installed
	$(BIN)/pyg-skeleton demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The layers with torch-sparse, which stays out of .venv so that both setups can be tested.
# It is compiled, unless SPARSE_WHEELS names a directory of wheels.
test-sparse: build/sparse
	PYTHONPATH=$< $(BIN)/python -c "import torch_geometric.typing as t; assert t.WITH_TORCH_SPARSE"
	PYTHONPATH=$< OMP_NUM_THREADS=1 $(BIN)/pytest tests/nn --ignore tests/nn/test_cuda_ops.py

build/sparse: .venv/installed
	rm -rf $@
	$(BIN)/pip install --no-build-isolation --no-deps --target $@ \
	  $(if $(SPARSE_WHEELS),--no-index --find-links "$(SPARSE_WHEELS)") torch-scatter torch-sparse

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/manual

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --constraint constraints.txt \
	  --editable ".[dev,docs,formats,onnx,timm,vitpose]"
	touch $@
