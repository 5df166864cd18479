"""Arrays in, arrays out: least squares, influence, robust fits and pattern tests."""
