# The folders of the library, in order: each includes only itself and those before it.
set(tenon_layers core graph ops optim autodiff runtime backends formats debug learning)
