"""Threads, chunks, meshes, compiler options, fast arithmetic and files. No method of ours."""
