"""One short file per DVC stage: read the inputs, call the library, write the outputs."""
