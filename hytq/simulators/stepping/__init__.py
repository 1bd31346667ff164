"""Playing episodes side by side: batches of simulators, action noise, faults and the rollout loop."""
