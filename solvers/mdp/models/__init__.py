"""The one model form, and the specs that build it."""
