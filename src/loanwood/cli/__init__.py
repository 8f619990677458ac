"""The command line. Commands import the heavy libraries only when they run."""
