# A front door to cargo, meson and pytest. Each target installs what it lacks, saying what first.

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
LIBDIR ?= lib
DESTDIR ?=
# The servers that tests run on. `scripts/server.py --help` lists them.
SERVERS ?= stock hooked
# The end-to-end tests mostly wait, so there are more of them at once than cores.
JOBS ?= $(shell expr $$(nproc) + 1)

E2E = scripts/e2e.sh $(addprefix --server ,$(SERVERS))
PLACES = --pg-config '$(PG_CONFIG)' --prefix '$(PREFIX)' --libdir '$(LIBDIR)' --destdir '$(DESTDIR)'
WITH_TOOLS = PATH="$$(scripts/deps.sh --bin):$$PATH"

.PHONY: build demo test test-all test-rust test-c test-asan test-e2e header freeze lint install uninstall bench count stress fuzz deb clean
.NOTPARALLEL:

build: deps-build
	scripts/build.py stock

demo: deps-build
	@scripts/demo.sh

test: test-rust test-c test-asan test-e2e

test-all:
	$(MAKE) test SERVERS="14 15 16 17 18 hooked"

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
	$(E2E) -n $(JOBS)

header: deps-build
	cp "$$(cargo check -p waitscope --message-format json | grep -o '"out_dir":"[^"]*/waitscope-[^"]*' | cut -d'"' -f4)/waitscope.h" include/

freeze: deps-test
	PYTHONPATH=scripts abi/freeze.py $(ARGS)

lint: deps-lint
	scripts/lint.sh

install uninstall: deps-build
	scripts/install.py $@ $(PLACES)

bench: deps-bench
	$(WITH_TOOLS) PYTHONPATH=scripts:tests benches/run.py $(ARGS)

count: deps-bench
	$(WITH_TOOLS) PYTHONPATH=scripts:tests benches/count.py $(ARGS)

stress: deps-test
	WAITSCOPE_MORE_LEAPS=1 RUSTFLAGS="--cfg loom" cargo test --profile loom --package waitscope --lib loom --target-dir target/loom
	scripts/mutate.py
	scripts/build.py library library-asan
	meson test -C build/library --no-rebuild --verbose --setup stress --suite stress
	meson test -C build/library-asan --no-rebuild --print-errorlogs
	scripts/e2e.sh $(foreach server,$(SERVERS),--server $(server)-asan) -n $(JOBS) $(ARGS)
	$(E2E) -m stress $(ARGS)

fuzz: deps-build
	fuzz/run.sh $(ARGS)

deb: deps-build
	packaging/build-deb.sh

clean:
	rm -rf build target

deps-%:
	@scripts/deps.sh $*
