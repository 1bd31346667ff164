"""All of the learner's input and output."""
