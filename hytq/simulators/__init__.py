"""Making a simulator, perturbing it and rolling out on it; the built-in tasks."""
