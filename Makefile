PYTHON ?= python3
ORACLE_PYTHON ?= python3.11
BIN := $(CURDIR)/.venv/bin
DEBIAN_PACKAGES := gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm chromium cmake clang lld
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -n)

# The tests start many interpreters, each of which would compile all of tinykiln again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-boards test-wheel quick lint oracle renode rp2040js system-packages

demo: .venv/.installed
	"$(BIN)/tinykiln" deploy examples/digits/digits.onnx --calibration examples/digits/calibration.npz \
	  --data examples/digits/samples.npz --max-accuracy-drop 1% -o build/demo --report build/demo/report.html

test:
	$(MAKE) --jobs=3 lint oracle system-packages
	"$(BIN)/pytest" -n auto

# The real boards' images, in emulators of their chips.
test-boards: .venv/.installed-dev system-packages renode rp2040js
	"$(BIN)/pytest" -m boards

# The last commit's wheel, with fresh dependencies, on each of these interpreters.
WHEEL_PYTHONS ?= python3.11 python3.13
test-wheel: .venv/.installed-dev
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && git archive HEAD | tar -x -C "$$work" && \
	"$(BIN)/python" -m build --no-isolation "$$work" >/dev/null && cd "$$work/examples/digits" && \
	for python in $(WHEEL_PYTHONS); do \
	  "$$python" -m venv --clear "$$work/env" && \
	  "$$work/env/bin/python" -m pip install --quiet --no-compile --only-binary :all: "$$work"/dist/*.whl && \
	  for board in virtual-m4 virtual-u55; do \
	    "$$work/env/bin/tinykiln" deploy digits.onnx --calibration calibration.npz --data samples.npz --samples 10 \
	      --board $$board --no-cache -o "$$work/$$board" --report "$$work/report.html" || exit; \
	  done || exit; \
	done

quick: .venv/.installed-dev oracle
	"$(BIN)/pytest" -n auto -m "not slow and not boards"

docs: .venv/.installed-dev
	PYTHONPATH=tests "$(BIN)/python" -m operators.document
	PYTHONPATH=tests "$(BIN)/python" -m reference

# mypy and import-linter cannot follow an editable install that maps several folders into one package,
# so they read a tree of links in the installed layout.
lint: .venv/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	tree=$$(mktemp -d) && trap 'rm -rf "$$tree"' EXIT && cd "$$tree" && mkdir tinykiln && \
	ln -s "$(CURDIR)"/toolkit/* "$(CURDIR)/targets" "$(CURDIR)/firmware" "$(CURDIR)/boards" "$(CURDIR)/quantize" tinykiln && \
	ln -s "$(CURDIR)/pyproject.toml" "$(CURDIR)/examples" "$(CURDIR)/benchmarks" . && \
	"$(BIN)/mypy" --cache-dir "$(CURDIR)/.mypy_cache" tinykiln examples benchmarks && \
	"$(BIN)/lint-imports" --no-cache

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | .venv/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | .venv/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/.installed

# tflite-runtime needs numpy 1, so it has an environment of its own.
.venv-oracle/.installed:
	$(ORACLE_PYTHON) -m venv .venv-oracle
	.venv-oracle/bin/python -m pip install --quiet tflite-runtime==2.14.0 "numpy<2"
	touch $@

oracle:
	@$(MAKE) --silent .venv-oracle/.installed || \
	echo "tflite-runtime needs Linux and Python 3.11 (set ORACLE_PYTHON). The tests that use it will be skipped."

.venv-renode/bin/renode:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.venv-renode" -c conda-forge renode-cli=1.16.1

renode:
	@$(MAKE) --silent .venv-renode/bin/renode || \
	echo "Could not install Renode with micromamba. The tests that use it will be skipped."

rp2040js:
	@cd tests/support/rp2040js && npm install --silent --no-package-lock --no-audit --ignore-scripts || \
	echo "Could not install rp2040js with npm. The tests that use it will be skipped."

system-packages:
	@dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1 || \
	{ command -v apt-get >/dev/null && $(AS_ROOT) apt-get update -qq && \
	  $(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(DEBIAN_PACKAGES); } || \
	echo "Could not install $(DEBIAN_PACKAGES). Tests that need them will be skipped unless they are on PATH."
