# The extension. Any loadable module for this server gets its headers and flags from `server_dep`.
pg_config = find_program(get_option('pg_config'))
pg = {}
foreach name : ['version', 'includedir', 'includedir-server', 'pkglibdir', 'sharedir', 'cppflags']
  pg += {name: run_command(pg_config, '--' + name, check: true).stdout().strip()}
endforeach

# "PostgreSQL 15.8 (Debian ...)" or "PostgreSQL 18beta1"
pg_major = pg['version'].split()[1].substring(0, 2)
if pg_major not in ['14', '15', '16', '17', '18']
  error('@0@ is for @1@. Give the pg_config of PostgreSQL 14 to 18.'.format(pg_config.full_path(), pg['version']))
endif
if not import('fs').is_file(pg['includedir-server'] / 'postgres.h')
  error('The server headers are not in @0@. Install them: on Debian, postgresql-server-dev-@1@.'.format(
    pg['includedir-server'], pg_major))
endif

# The server's compiler and CFLAGS are not used: a relocated server names a compiler that is not there.
# These are the flags that its headers rely on. Its calling conventions pass arguments that go unused.
server_args = ['-D_GNU_SOURCE', '-fno-strict-aliasing', '-fwrapv', '-Wno-unused-parameter']
server_args += '-isystem' + pg['includedir-server']
foreach flag : pg['cppflags'].split() + ['-I' + pg['includedir']]
  if flag.startswith('-I') and flag != '-I/usr/include'
    server_args += '-isystem' + flag.substring(2)
  endif
endforeach

# A server that was built against an old glibc includes <xlocale.h>, whose contents are now in <locale.h>.
if not meson.get_compiler('c').has_header('xlocale.h')
  configure_file(output: 'xlocale.h', configuration: configuration_data())
  server_args += '-isystem' + meson.current_build_dir()
endif

server_dep = declare_dependency(compile_args: server_args)

# Lists the files that match a pattern. After adding one, run `meson setup --reconfigure`, as `make` does.
list_files = ['sh', '-c', 'cd "$1" && for file in $2; do if [ -e "$file" ]; then echo "$file"; fi; done', 'sh']

# Each new process faults in the pages that it uses. So the code starts a run of 64 kB, which the kernel maps at once,
# and needs no tables; the small variables lie together; and nothing runs at exit.
cc = meson.get_compiler('c')
few_pages = {
  'c_args': ['-fno-jump-tables', '-fdata-sections'],
  'link_args': ['-nostartfiles', cc.get_supported_link_arguments('-Wl,-z,max-page-size=65536', '-Wl,--sort-section=alignment')],
}

# Before 16 the server's macros do not mark entry points for export, so symbols cannot be hidden there.
# -Bsymbolic then keeps another library's function of the same name from standing in for ours.
shared_module(
  'waitscope',
  run_command(list_files, meson.current_source_dir(), 'src/*.c', check: true).stdout().split(),
  name_prefix: '',
  dependencies: [server_dep, waitscope_dep],
  gnu_symbol_visibility: pg_major.to_int() >= 16 ? 'hidden' : 'default',
  # Everything is bound at load time, so a call has no use for a stub.
  c_args: ['-fno-plt', few_pages['c_args']],
  link_args: ['-Wl,-Bsymbolic', '-Wl,-z,relro', '-Wl,-z,now', few_pages['link_args']],
  install: true,
  install_dir: pg['pkglibdir'],
  install_rpath: '$ORIGIN',
  install_tag: 'extension',
)

# The extension has its own copy of the library, so the server needs no ldconfig and no environment.
custom_target(
  'library beside the extension',
  input: waitscope_library,
  output: soname,
  command: ['cp', '--remove-destination', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: pg['pkglibdir'],
  install_tag: 'extension',
)

install_data(
  'waitscope.control',
  run_command(list_files, meson.current_source_dir(), 'sql/waitscope--*.sql', check: true).stdout().split(),
  install_dir: pg['sharedir'] / 'extension',
  install_tag: 'extension',
)
