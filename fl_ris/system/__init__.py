"""The process and its machine: cores, memory, signals, and text files."""
