"""The presets of `reproduce`."""
