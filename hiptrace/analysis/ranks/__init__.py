"""What ranks do together: their collectives, who keeps whom waiting, and where they hang."""
