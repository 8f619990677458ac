"""Reading, typing and labelling loans, and the simulated book."""
