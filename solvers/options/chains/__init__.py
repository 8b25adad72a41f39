"""A sheet of vanilla options: read as people type it, priced row by row, and inverted for volatility."""
