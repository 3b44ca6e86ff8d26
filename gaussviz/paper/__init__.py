"""The paper's attack protocol, its published figures, and its claims with their tests."""
