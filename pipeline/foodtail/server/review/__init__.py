"""The page on which a user reviews labels, and its API."""
