"""Answers in the user's labels and sign."""
