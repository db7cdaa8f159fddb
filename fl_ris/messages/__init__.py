"""What passes between the Strategy and its nodes."""
