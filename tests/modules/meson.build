# Each C file here is a server module of its own, for tests and benchmarks only. None is installed: the
# tests copy them into a private server tree, beside the library.
foreach source : run_command(list_files, meson.current_source_dir(), '*.c', check: true).stdout().split()
  shared_module(
    import('fs').stem(source),
    source,
    name_prefix: '',
    dependencies: [server_dep, waitscope_dep],
    build_rpath: '$ORIGIN',
  )
endforeach
