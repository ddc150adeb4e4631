"""Run checkers on answers, in a batch run and while serving."""
