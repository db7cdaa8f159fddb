"""Selections choose the devices that compute and send in a round."""
