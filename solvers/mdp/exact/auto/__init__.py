"""The method `auto`: its rules, and the accelerations that they choose among."""
