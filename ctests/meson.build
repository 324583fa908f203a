# Each program is a list of tests, with real processes, against the shared library.
# The long forms are the suite `stress`, which runs only with `meson test --setup stress --suite stress`.
# Otherwise meson has malloc fill each block, and a reader asks for 2 MB that it never touches before each row.
plain_malloc = {'MALLOC_PERTURB_': '0'}
add_test_setup('quick', exclude_suites: 'stress', env: plain_malloc, is_default: true)
add_test_setup('stress', env: plain_malloc)

support_dep = declare_dependency(
  compile_args: '-D_GNU_SOURCE',
  include_directories: 'support',
  dependencies: [waitscope_dep, dependency('threads')],
)
support = static_library('support', 'support/runner.c', 'support/segment.c', dependencies: support_dep)
fake_clock = files('support/fake_clock.c')
stepper = [fake_clock, 'support/stepper.c']

programs = host_machine.cpu_family() == 'x86_64' ? {'every_step': stepper, 'lending': stepper} : {}
programs += {
  'arguments': [],
  'clocks': fake_clock,
  'history': fake_clock,
  'hooks': [],
  'memory': fake_clock,
  'owners': [],
  'random_moments': fake_clock,
  'rings': fake_clock,
  'statements': [],
}

headroom = get_option('b_sanitize').contains('address') ? files('support/headroom.c') : []

foreach name, more_sources : programs
  program = executable(name, name + '.c', more_sources, headroom, link_with: support, dependencies: support_dep)
  # The runner has its own time limit for each test.
  test(name, program, suite: name in ['every_step', 'memory'] ? 'slow' : 'library', timeout: 0)
  if name in ['memory', 'random_moments', 'rings']
    test(name + '-long', program, args: '--long', suite: 'stress', timeout: 0, is_parallel: false)
  endif
endforeach

executable('make_segment', '../abi/make_segment.c', fake_clock, link_with: support, dependencies: support_dep)

subdir('calls')
