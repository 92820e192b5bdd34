"""What is stored and what is reused: the tiers, the policy, items and rows."""
