"""These modules prepare the environment that is installed into, and keep the previous one safe."""
