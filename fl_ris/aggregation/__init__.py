"""One round: draw channels, select, encode, design, superpose, decode."""
