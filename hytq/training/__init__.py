"""The stage that learns: the loops round the learner, with all their input and output."""
