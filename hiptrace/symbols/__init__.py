"""What a binary says about its GPU code: kernel names, source lines and code objects."""
