# The one build of all C. Cargo builds the library and the command line; this installs them.
#
# Without -Dpg_config it also builds the programs that need no server: ctests/, benches/ and examples/.
# With it, the extension and the test modules for that server. Use one build folder for each server.
#
# A C program here or in a parent project gets the header and the shared library from `waitscope_dep`.
project(
  'waitscope',
  'c',
  version: run_command('sed', '-n', '/^version *= *"/{s/.*"\\(.*\\)".*/\\1/p;q}', files('Cargo.toml'), check: true)
    .stdout()
    .strip(),
  license: 'PostgreSQL',
  meson_version: '>=0.63',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2', 'werror=true'],
)

standalone = not meson.is_subproject()
with_cli = get_option('cli').enabled() or (get_option('cli').auto() and standalone)
with_tests = get_option('tests').enabled() or (get_option('tests').auto() and standalone)

soname = 'libwaitscope.so.1'
libdir = get_option('libdir')

# Cargo knows what is stale, so it always runs. Its results are copied only when they have changed.
cargo_build = [
  find_program('scripts/cargo-build.sh'),
  find_program('cargo'),
  (standalone ? meson.current_source_dir() : meson.current_build_dir()) / 'target',
]
libraries = custom_target(
  'library',
  # The loader looks for the first. Meson links only to a name like the second, which is installed as a link.
  output: [soname, 'libwaitscope.so', 'libwaitscope.a'],
  command: [
    [cargo_build, 'waitscope', 'release'],
    ['libwaitscope.so', '@OUTPUT0@'],
    ['libwaitscope.so', '@OUTPUT1@'],
    ['libwaitscope.a', '@OUTPUT2@'],
  ],
  build_always_stale: true,
  console: true,
  install: true,
  install_dir: [libdir, false, libdir],
  install_tag: ['runtime', 'devel', 'devel'],
)
if with_cli
  custom_target(
    'command line',
    output: 'waitscope',
    command: [cargo_build, 'waitscope-cli', 'cli', 'waitscope', '@OUTPUT@'],
    build_always_stale: true,
    console: true,
    install: true,
    install_dir: get_option('bindir'),
    install_tag: 'cli',
  )
endif

waitscope_library = libraries[1]
waitscope_include = include_directories('include')

waitscope_dep = declare_dependency(
  link_with: waitscope_library,
  include_directories: waitscope_include,
  version: meson.project_version(),
)
meson.override_dependency('waitscope', waitscope_dep)

install_symlink('libwaitscope.so', pointing_to: soname, install_dir: libdir, install_tag: 'devel')
install_headers('include/waitscope.h')

# Outside /usr the loader may not look in libdir, so programs are told where the library is.
run_path = get_option('prefix') == '/usr' ? [] : ['-Wl,-rpath,${libdir}']
import('pkgconfig').generate(
  name: 'waitscope',
  description: 'Times each wait of each process, and reads the record from any other process',
  libraries: ['-L${libdir}', run_path, '-lwaitscope'],
  libraries_private: ['-lpthread', '-ldl', '-lm'],
)

if get_option('pg_config') != ''
  subdir('postgres')
  if with_tests
    subdir('tests/modules')
  endif
elif with_tests
  subdir('ctests')
  subdir('benches')
  subdir('examples')
endif
