"""The error of a round on fixed updates: Monte Carlo, the check of promises, the forecast."""
