"""The Bellman backup, which every method shares: nominal, or against nature."""
