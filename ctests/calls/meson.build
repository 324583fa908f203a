calls_threads = dependency('threads')
calls_interposer = shared_module('interposer', 'interposer.c')

# Each way of linking puts the imports in another kind of GOT entry.
calls_bindings = {
  'lazy': [[], ['-Wl,-z,lazy', '-Wl,-z,relro']],
  'now': [[], ['-Wl,-z,now', '-Wl,-z,relro']],
  'norelro': [[], ['-Wl,-z,now', '-Wl,-z,norelro']],
  'noplt': [['-fno-plt'], ['-Wl,-z,now', '-Wl,-z,relro']],
}
calls_positions = {'pie': [['-fPIE'], ['-pie']], 'fixed': [['-fno-PIE'], ['-no-pie']]}

foreach binding, binding_flags : calls_bindings
  foreach position, position_flags : calls_positions
    name = '@0@-@1@'.format(binding, position)
    program = executable(
      'patching-' + name,
      'patching.c',
      c_args: [binding_flags[0], position_flags[0], '-DGOT_IS_READ_ONLY=@0@'.format((binding in ['now', 'noplt']).to_int())],
      link_args: [binding_flags[1], position_flags[1]],
      dependencies: waitscope_dep,
    )
    test('calls-patching-' + name, program, args: calls_interposer, suite: 'calls')
  endforeach
endforeach

test(
  'calls-counting',
  executable('counting', 'counting.c', dependencies: [waitscope_dep, calls_threads]),
  suite: 'calls',
)
