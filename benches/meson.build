# The microbenchmarks. run.py builds and runs them.

# A library of its own, so that its hooks are called exactly as ours are.
yardsticks = shared_library('yardsticks', 'micro/yardsticks.c')

executable(
  'micro-benchmarks',
  ['micro/main.c', 'micro/host.c', 'micro/hooks.c', 'micro/neighbours.c', 'micro/calls.c', 'micro/readers.c'],
  c_args: '-D_GNU_SOURCE',
  link_with: yardsticks,
  dependencies: waitscope_dep,
)
