"""Consumer groups without a server: who is a member, and who reads which partition."""
