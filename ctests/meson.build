subdir('calls')
