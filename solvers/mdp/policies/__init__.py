"""Given policies: reading them, evaluating them, and bounding their duality gap."""
