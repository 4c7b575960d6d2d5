"""What a library computes before its network and after it, as graph operators."""
