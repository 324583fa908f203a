# A front door to cargo, meson and pytest. Each target installs what it lacks, saying what first.

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
LIBDIR ?= lib
DESTDIR ?=
# The servers that `test-more` adds to the distribution's. `scripts/server.py --help` lists them.
SERVERS ?= hooked 14 16 17 18
# The end-to-end tests mostly wait, so there are more of them at once than cores.
JOBS ?= $(shell expr $$(nproc) + 5)

VERSION = $(shell sed -n '/^version *= *"/{s/.*"\(.*\)".*/\1/p;q}' Cargo.toml)
PLACES = --pg-config '$(PG_CONFIG)' --prefix '$(PREFIX)' --libdir '$(LIBDIR)' --destdir '$(DESTDIR)'
WITH_TOOLS = PATH="$$(scripts/deps.sh --bin):$$PATH"

.PHONY: all build install uninstall installcheck dist deb demo demo-ui clean
.PHONY: test test-all test-more test-rust test-c test-asan test-e2e header freeze lint bench count stress fuzz
.NOTPARALLEL:

all build: deps-build
	scripts/install.py build $(PLACES)

install uninstall:
	scripts/install.py $@ $(PLACES)

installcheck:
	scripts/installcheck.sh '$(PG_CONFIG)'

dist:
	mkdir -p build
	git archive --format zip --prefix waitscope-$(VERSION)/ --output build/waitscope-$(VERSION).zip HEAD

demo: deps-build
	@scripts/demo.sh

demo-ui: deps-build
	@scripts/demo.sh --ui $(ARGS)

test: test-rust test-c test-e2e

test-all: test test-more

test-more: test-asan
	scripts/e2e.sh --after stock $(addprefix --server ,$(SERVERS)) -n $(JOBS)

test-rust: deps-test
	cargo test --workspace
	RUSTFLAGS="--cfg loom" cargo test --profile loom --package waitscope --lib loom --target-dir target/loom

test-c: deps-test
	scripts/build.py library
	meson test -C build/library --no-rebuild --print-errorlogs

# The quick form. `make stress` runs all C tests and all end-to-end tests this way.
test-asan: deps-test
	scripts/build.py library-asan
	meson test -C build/library-asan --no-rebuild --print-errorlogs --suite library
	scripts/e2e.sh --server stock-asan tests/test_sanitizers.py tests/test_lock_waits.py -k 'report or row'

test-e2e: deps-test
	scripts/e2e.sh -n $(JOBS)

header: deps-build
	WAITSCOPE_WRITE_HEADER=1 cargo test --package waitscope --test header

freeze: deps-test
	PYTHONPATH=scripts abi/freeze.py

lint: deps-lint
	scripts/lint.sh

bench: deps-bench
	$(WITH_TOOLS) PYTHONPATH=scripts:tests benches/run.py $(ARGS)

count: deps-bench
	$(WITH_TOOLS) PYTHONPATH=scripts:tests benches/count.py $(ARGS)

# The soaks have a turn of their own, since they would starve the tests that compile.
stress: LONG = scripts/e2e.sh --server stock --server hooked -m stress -o junit_family=xunit1
stress: deps-test deps-packaging
	mkdir -p build/stress
	scripts/build.py library library-asan
	$(LONG) -k soak -n 4 --dist load --junit-xml build/stress/soaks.xml
	$(LONG) -k 'not soak' -n 3 --junit-xml build/stress/long.xml
	scripts/e2e.sh --server cassert -m stress -n 2 --dist load tests/test_regress.py
	scripts/e2e.sh --server cassert -n $(JOBS)
	scripts/e2e.sh --server stock-asan --server hooked-asan -n $(JOBS) --junit-xml build/stress/sanitized.xml
	meson test -C build/library-asan --no-rebuild --print-errorlogs
	meson test -C build/library --no-rebuild --verbose --setup stress --suite stress
	WAITSCOPE_MORE_LEAPS=1 RUSTFLAGS="--cfg loom" cargo test --profile loom --package waitscope --lib loom --target-dir target/loom
	scripts/mutate.py --summary build/stress/mutations.json
	scripts/safety_figures.py stress

fuzz: deps-build
	fuzz/run.sh $(ARGS)
	scripts/safety_figures.py fuzz

deb: deps-build
	packaging/build-deb.sh

clean:
	rm -rf build target

deps-%:
	@scripts/deps.sh $*
