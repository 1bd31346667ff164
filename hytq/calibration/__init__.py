"""System identification by replay: how far a simulator is from a log, which parameters fit, and what is left.

`study.py` takes the steps in order. From the bottom up, the files are:

| Files | Job |
|---|---|
| `intake`, `segments`, `columns` | The log as unbroken runs, and the scale on which its columns are compared |
| `replay`, `starts`, `prediction`, `dynamics` | Playing its actions through the simulator |
| `residuals`, `autoregression` | The size and the pattern of the errors |
| `least_squares`, `intervals`, `schemes`, `fitting`, `methods` | The parameters that make them least |
| `scoring`, `findings`, `correcting`, `changes`, `enclosure`, `verdict` | What follows from the fit |
| `check` | A quick comparison with no fit, for a log that is given as --data |
"""
