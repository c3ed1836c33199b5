"""The stored corpus format: schema, manifest, vocabulary and memory-mapped reader."""
