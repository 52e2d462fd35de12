"""What a score means and what it proves: names, ties, intervals and the judge. Nothing here needs torch."""
