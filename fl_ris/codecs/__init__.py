"""Codecs turn the devices' updates into symbols, and the received sum into an estimate."""
