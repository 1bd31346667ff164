"""PRO-RL: the regularised max-min over a density ratio w(s,a) and a value v(s), from a log alone."""
