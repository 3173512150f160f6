# Builds no more of llama.cpp than the Python bindings load. Read at the start of its project.
set(LLAMA_BUILD_COMMON OFF)
