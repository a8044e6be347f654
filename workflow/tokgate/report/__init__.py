"""The results for people: the HTML page and the terminal's tables."""
