"""The physics: where senders stand, their channels, and the sum that the server receives."""
