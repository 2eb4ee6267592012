"""Topics as users see them: appending, scanning and describing."""
