"""The commands: train, resume, mse, sweep, report and reproduce."""
