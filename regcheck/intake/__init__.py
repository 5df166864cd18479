"""From files and queries to typed, validated columns."""
