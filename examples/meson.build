executable('host', 'host.c', dependencies: waitscope_dep)
