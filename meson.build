project(
  'stepwise-classifier',
  'c', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release'],
)

py = import('python').find_installation(pure: false)

install_subdir('stepwise', install_dir: py.get_install_dir(), exclude_directories: ['_core'])
subdir('stepwise/_core')
